//! What the clients saw.

use std::{fmt, ops::Range};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    /// With its latency.
    Served(f64),
    Refused,
    /// Too late, or never.
    Missed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    pub(super) traffic: usize,
    pub(super) at: f64,
    pub(super) answer: Answer,
}

#[derive(Clone)]
pub(super) struct Report {
    pub(super) calls: Vec<Sent>,
    pub(super) span: Range<f64>,
    /// The calls that a shadow rule would have refused, in the whole run.
    pub(super) would_block: u64,
    /// The calls that reached their handler, in the whole run.
    pub(super) entered: u64,
    /// The first route's limit at each second of the whole run.
    pub(super) limits: Vec<Option<u32>>,
}

impl Report {
    /// The calls sent from `start` on.
    pub(super) fn since(&self, start: f64) -> Self {
        self.between(start..self.span.end)
    }

    pub(super) fn between(&self, span: Range<f64>) -> Self {
        Self {
            calls: self.calls.iter().filter(|call| span.contains(&call.at)).copied().collect(),
            span,
            ..self.clone()
        }
    }

    pub(super) fn of(&self, traffic: usize) -> Self {
        Self { calls: self.calls.iter().filter(|call| call.traffic == traffic).copied().collect(), ..self.clone() }
    }

    /// Successes a second.
    pub(super) fn goodput(&self) -> f64 {
        self.latencies().count() as f64 * 1000.0 / (self.span.end - self.span.start)
    }

    pub(super) fn p99(&self) -> f64 {
        let mut latencies: Vec<_> = self.latencies().collect();
        latencies.sort_by(f64::total_cmp);
        latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(f64::INFINITY)
    }

    /// The share of the calls that were refused or missed.
    pub(super) fn lost(&self) -> f64 {
        1.0 - self.latencies().count() as f64 / self.calls.len() as f64
    }

    fn latencies(&self) -> impl Iterator<Item = f64> {
        self.calls
            .iter()
            .filter_map(|call| if let Answer::Served(latency) = call.answer { Some(latency) } else { None })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} a second, p99 {:.0} ms, {:.2}% lost", self.goodput(), self.p99(), 100.0 * self.lost())?;
        let kinds = self.calls.iter().map(|call| call.traffic + 1).max().filter(|kinds| *kinds > 1);
        (0..kinds.unwrap_or(0)).try_for_each(|traffic| write!(f, " / {:.1}%", 100.0 * self.of(traffic).lost()))
    }
}

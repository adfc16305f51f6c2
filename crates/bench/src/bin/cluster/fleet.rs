//! Starts the replicas, and adds up their reports.

use std::{
    ops::Range,
    process::{Child, Command, Stdio},
    time::Duration,
};

use crate::replica::{BUCKET, Plan, Report, Work, now};

pub(crate) const EVEN: [f64; 3] = [1.0 / 3.0; 3];
pub(crate) const SKEWED: [f64; 3] = [0.9, 0.05, 0.05];

pub(crate) struct Fleet(Vec<Child>);

pub(crate) struct Reports(pub(crate) Vec<Report>);

impl Plan {
    /// `rate` is the fleet's. Traffic starts in the middle of a bucket, and then lasts `seconds` whole windows.
    pub(crate) fn new(url: &str, count: u32, rate: f64, seconds: u64) -> Self {
        let first_window = (now() + 1500).next_multiple_of(BUCKET);
        let (start, end) = (first_window - BUCKET / 2, first_window + 1000 * seconds);
        Self {
            url: url.into(),
            namespace: format!("run-{start}"),
            count,
            interval: 1000,
            per_replica: false,
            try_enter: false,
            rate,
            start,
            end,
            work: Work::Decisions,
        }
    }

    pub(crate) fn first_window(&self) -> u64 {
        self.start.next_multiple_of(BUCKET)
    }
}

impl Fleet {
    pub(crate) fn start(plan: &Plan, shares: [f64; 3]) -> Self {
        Self::of(shares.map(|share| Plan { rate: plan.rate * share, ..plan.clone() }))
    }

    pub(crate) fn of(plans: impl IntoIterator<Item = Plan>) -> Self {
        let spawn = |plan: Plan| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["replica", &serde_json::to_string(&plan).unwrap()]).stdout(Stdio::piped()).spawn().unwrap()
        };
        Self(plans.into_iter().map(spawn).collect())
    }

    pub(crate) fn kill_last(&mut self) {
        let mut replica = self.0.pop().unwrap();
        replica.kill().unwrap();
        replica.wait().unwrap();
    }

    /// A replica reports only once each of its calls has been answered.
    pub(crate) fn finish(self) -> Reports {
        let report = |replica: Child| serde_json::from_slice(&replica.wait_with_output().unwrap().stdout).unwrap();
        Reports(self.0.into_iter().map(report).collect())
    }
}

impl Reports {
    pub(crate) fn sum(&self, field: impl Fn(&Report) -> u64) -> u64 {
        self.0.iter().map(field).sum()
    }

    pub(crate) fn longest_wait(&self) -> Duration {
        self.0.iter().map(|report| report.longest_wait).max().unwrap_or_default()
    }

    /// The calls that arrived and were admitted within `time`, which is whole buckets.
    pub(crate) fn admitted(&self, time: Range<u64>) -> u64 {
        let within = |bucket: &u64| time.contains(&(bucket * BUCKET));
        let calls = self.0.iter().flat_map(|report| &report.admitted);
        calls.filter(|((arrival, answer), _)| within(arrival) && within(answer)).map(|(_, calls)| calls).sum()
    }

    /// The most admitted in any window that starts in `time`. A window starts with each bucket.
    pub(crate) fn peak(&self, time: Range<u64>) -> u64 {
        time.step_by(BUCKET as usize).map(|start| self.admitted(start..start + 1000)).max().unwrap()
    }

    /// The part of `limit` a second that was admitted of the calls that arrived in `time`.
    pub(crate) fn usage(&self, limit: u32, time: Range<u64>) -> f64 {
        let calls = self.0.iter().flat_map(|report| &report.admitted);
        let admitted: u64 =
            calls.filter(|((arrival, _), _)| time.contains(&(arrival * BUCKET))).map(|(_, calls)| calls).sum();
        1000.0 * admitted as f64 / (f64::from(limit) * (time.end - time.start) as f64)
    }
}

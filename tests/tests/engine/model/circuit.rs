//! The model's circuit breaker. It stays open for a second, and needs three calls in a window of a second.

#[derive(Clone, Default)]
pub(super) struct Circuit {
    /// Set unless it is closed.
    retry_at: Option<u64>,
    /// The calls that it has admitted and not judged.
    calls: Vec<Admitted>,
    succeeded: usize,
    /// When the probe that closed it was due to start.
    closed_by: u64,
    /// The time at which each call was judged since it closed, and whether it was bad.
    ends: Vec<(u64, bool)>,
}

#[derive(Clone, Copy)]
struct Admitted {
    id: usize,
    due: u64,
    started: Option<u64>,
    /// Whether it is a probe of the current opening.
    is_probe: bool,
}

/// What one rule makes of calls.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub(super) probes: usize,
    /// The most errors, in eighths, or the largest share of bad calls, in fortieths.
    pub(super) count: usize,
    pub(super) is_ratio: bool,
    pub(super) max_rt: Option<u64>,
}

impl Circuit {
    pub(super) fn admit(&mut self, id: usize, now: u64, wait: u64, policy: Policy) -> bool {
        let is_overdue =
            |call: &&Admitted| call.started.zip(policy.max_rt).is_some_and(|(at, rt)| now >= at + rt + 1000);
        while let Some(call) = self.calls.iter().filter(is_overdue).min_by_key(|call| (call.started, call.due)) {
            self.end(call.id, now, Some(true), policy);
        }
        let places = self.calls.iter().filter(|call| call.is_probe && now < call.due + 10_000).count();
        let admits = self.retry_at.is_none_or(|retry_at| now >= retry_at && places + self.succeeded < policy.probes);
        self.calls.extend(admits.then_some(Admitted {
            id,
            due: now + wait,
            started: None,
            is_probe: self.retry_at.is_some(),
        }));
        admits
    }

    pub(super) fn start(&mut self, id: usize, now: u64) {
        self.calls.iter_mut().filter(|call| call.id == id).for_each(|call| call.started = Some(now));
    }

    /// `bad` is `None` for a call that says nothing.
    pub(super) fn end(&mut self, id: usize, now: u64, bad: Option<bool>, policy: Policy) {
        let call = self.calls.extract_if(.., |call| call.id == id).last();
        let (Some(call), Some(bad)) = (call, bad) else { return };
        let opens = match self.retry_at {
            None if bad && call.due < self.closed_by && now > call.due + 10_000 => false,
            None => {
                self.ends.push((now, bad));
                self.window_trips(now, policy) || policy.is_ratio && self.has_long_run(now)
            }
            Some(retry_at) => {
                let decides = call.is_probe && call.due >= retry_at;
                self.succeeded += usize::from(decides && !bad);
                decides && bad
            }
        };
        if opens || self.succeeded == policy.probes {
            self.closed_by = if opens { self.closed_by } else { call.due };
            (self.retry_at, self.succeeded) = (opens.then_some(now + 1000), 0);
            self.calls.iter_mut().for_each(|call| call.is_probe = false);
            self.ends.clear();
        }
    }

    fn window_trips(&self, now: u64, policy: Policy) -> bool {
        let window = self.ends.iter().filter(|(time, _)| time / 1000 == now / 1000);
        let (all, bad) = (window.clone().count(), window.filter(|(_, bad)| *bad).count());
        all >= 3 && if policy.is_ratio { bad * 40 > policy.count * all } else { bad * 8 > policy.count }
    }

    fn has_long_run(&self, now: u64) -> bool {
        let run: Vec<_> = self.ends.iter().rev().take_while(|(_, bad)| *bad).collect();
        run.len() >= 3 && run.last().is_some_and(|(first, _)| now >= first + 10_000)
    }
}

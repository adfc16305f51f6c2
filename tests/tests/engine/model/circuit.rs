//! The model's circuit breaker. It stays open for a second, and needs three calls in a window of a second.

#[derive(Clone, Default)]
pub(super) struct Circuit {
    /// Set unless it is closed.
    retry_at: Option<u64>,
    /// Each running probe, and its deadline.
    probes: Vec<(usize, u64)>,
    succeeded: usize,
    /// The time at which each call ended while it was closed, and whether it was bad.
    ends: Vec<(u64, bool)>,
}

impl Circuit {
    pub(super) fn admit(&mut self, id: usize, now: u64, wait: u64, probes: usize) -> bool {
        let Some(retry_at) = self.retry_at else { return true };
        self.probes.retain(|(_, deadline)| now < *deadline);
        let admits = now >= retry_at && self.probes.len() + self.succeeded < probes;
        self.probes.extend(admits.then_some((id, now + wait + 10_000)));
        admits
    }

    /// `bad` is `None` for a call that says nothing. `trips` is given the bad calls and all calls.
    pub(super) fn end(
        &mut self,
        id: usize,
        now: u64,
        bad: Option<bool>,
        probes: usize,
        trips: impl Fn(usize, usize) -> bool,
    ) {
        let was_probe = self.probes.extract_if(.., |(probe, _)| *probe == id).count() > 0;
        let Some(bad) = bad else { return };
        let opens = if self.retry_at.is_none() {
            self.ends.retain(|(time, _)| time / 1000 == now / 1000);
            self.ends.push((now, bad));
            self.ends.len() >= 3 && trips(self.ends.iter().filter(|(_, bad)| *bad).count(), self.ends.len())
        } else {
            self.succeeded += usize::from(was_probe);
            was_probe && bad
        };
        if opens || self.succeeded == probes {
            *self = Self { retry_at: opens.then_some(now + 1000), ..Self::default() };
        }
    }
}

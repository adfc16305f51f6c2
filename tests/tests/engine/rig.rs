//! A `Sentinel` on a manual clock, and short ways to call it.

use std::{ops::Deref, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tower_sentinel::{
    Admission, BlockKind, Blocked, BreakerEvent, BreakerState, Builder, Call, CallInfo, Entry, Exit, Listener,
    ManualClock, NodeStats, Rules, Sentinel, Waiting, rules::DegradeRule,
};

/// A set of rules of any kinds.
macro_rules! rules {
    ($($rule:expr),* $(,)?) => { tower_sentinel::Rules::new()$(.with($rule))* };
}
pub(crate) use rules;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A breaker that one failure opens for ten seconds.
pub(crate) fn fuse(resource: &str) -> DegradeRule {
    DegradeRule::error_count(resource, 0, secs(10)).min_calls(1)
}

pub(crate) struct Rig {
    pub(crate) clock: ManualClock,
    sentinel: Sentinel,
}

impl Rig {
    pub(crate) fn new(rules: Rules) -> Self {
        Self::build(Sentinel::builder(), rules)
    }

    pub(crate) fn json(rules: &str) -> Self {
        Self::new(Rules::from_json(rules).unwrap())
    }

    pub(crate) fn build(builder: Builder, rules: Rules) -> Self {
        let clock = ManualClock::new();
        let rig = Self { sentinel: builder.clock(clock.clone()).build(), clock };
        rig.load(rules);
        rig
    }

    /// One whose listener writes down what it hears.
    pub(crate) fn heard(rules: Rules) -> (Self, Journal) {
        let journal = Journal::default();
        (Self::build(Sentinel::builder().listener(journal.clone()), rules), journal)
    }

    pub(crate) fn load(&self, rules: Rules) {
        self.load_rules(rules).unwrap();
    }

    /// Sets the clock to so many milliseconds from its start.
    pub(crate) fn at(&self, millis: u64) -> &Self {
        self.clock.set(ManualClock::START + ms(millis));
        self
    }

    /// Makes calls that end at once, and counts those that passed.
    pub(crate) fn passes(&self, resource: &str, calls: usize) -> usize {
        passes(calls, || self.call(resource))
    }

    pub(crate) fn passes_from(&self, resource: &str, origin: &str, calls: usize) -> usize {
        passes(calls, || self.call(resource).origin(origin))
    }

    pub(crate) fn passes_with(&self, resource: &str, arg: &str, calls: usize) -> usize {
        passes(calls, || self.call(resource).arg(arg))
    }

    #[track_caller]
    pub(crate) fn enter(&self, resource: &str) -> Entry {
        self.call(resource).try_enter().unwrap()
    }

    #[track_caller]
    pub(crate) fn fail(&self, resource: &str) {
        self.enter(resource).fail();
    }

    pub(crate) fn stats(&self, resource: &str) -> NodeStats {
        self.resource(resource).stats()
    }

    pub(crate) fn states(&self, resource: &str) -> Vec<BreakerState> {
        self.resource(resource).breakers().iter().map(|breaker| breaker.state()).collect()
    }

    /// Moves the clock to the end of the wait, and enters.
    pub(crate) fn serve(&self, waiting: Waiting) -> Entry {
        self.clock.advance(waiting.delay());
        waiting.now_or_never().expect("the wait is over").unwrap()
    }
}

impl Deref for Rig {
    type Target = Sentinel;

    fn deref(&self) -> &Sentinel {
        &self.sentinel
    }
}

pub(crate) fn passes<'a>(calls: usize, call: impl Fn() -> Call<'a>) -> usize {
    (0..calls).filter(|_| call().try_enter().is_ok()).count()
}

/// Makes calls, and keeps the entries of those that passed.
pub(crate) fn hold<'a>(calls: usize, call: impl Fn() -> Call<'a>) -> Vec<Entry> {
    (0..calls).filter_map(|_| call().try_enter().ok()).collect()
}

/// Makes calls at one instant, and returns the wait of each that was not refused. None gives its turn back meanwhile.
pub(crate) fn waits<'a>(calls: usize, call: impl Fn() -> Call<'a>) -> Vec<Duration> {
    let admissions: Vec<_> = (0..calls).map(|_| call().admit()).collect();
    admissions.iter().filter_map(wait_of).collect()
}

pub(crate) fn wait_of(admission: &Admission) -> Option<Duration> {
    match admission {
        Admission::Admitted(_) => Some(Duration::ZERO),
        Admission::Waiting(waiting) => Some(waiting.delay()),
        Admission::Blocked(_) => None,
    }
}

#[track_caller]
pub(crate) fn queued(call: Call<'_>) -> Waiting {
    match call.admit() {
        Admission::Waiting(waiting) => waiting,
        other => panic!("expected a wait: {other:?}"),
    }
}

#[track_caller]
pub(crate) fn refusal(call: Call<'_>) -> Blocked {
    match call.admit() {
        Admission::Blocked(blocked) => blocked,
        other => panic!("expected a refusal: {other:?}"),
    }
}

#[track_caller]
pub(crate) fn refuser(call: Call<'_>) -> BlockKind {
    refusal(call).kind()
}

/// Lines that listeners and slots write.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    pub(crate) fn write(&self, line: String) {
        self.0.lock().push(line);
    }

    /// The lines since this was last called.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    pub(crate) fn take_breaker_changes(&self) -> Vec<String> {
        self.take().into_iter().filter(|line| line.contains(" -> ")).collect()
    }
}

impl Listener for Journal {
    fn on_pass(&self, call: &CallInfo<'_>) {
        self.write(format!("pass {}", call.resource()));
    }

    fn on_block(&self, call: &CallInfo<'_>, blocked: &Blocked) {
        self.write(format!("block {} {}", call.resource(), blocked.kind()));
    }

    fn on_would_block(&self, call: &CallInfo<'_>, blocked: &Blocked) {
        self.write(format!("would block {} {}", call.resource(), blocked.kind()));
    }

    fn on_exit(&self, call: &CallInfo<'_>, exit: &Exit) {
        self.write(format!("exit {} {:?} {:?}", call.resource(), exit.outcome(), exit.rt()));
    }

    fn on_breaker(&self, event: &BreakerEvent<'_>) {
        let forced = if event.forced { ", forced" } else { "" };
        self.write(format!("{}: {} -> {}{forced}", event.resource, event.from, event.to));
    }
}

//! Outlier ejection: a breaker for each endpoint of a service, which steers calls and refuses none.
//!
//! An endpoint whose breaker is not closed is ejected, except to take a probe. If all are ejected, all are used: the
//! fault is then more likely in the calls or the network, and to use none would turn it into an outage for certain.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, channel::oneshot, future::Shared};
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{
    BreakerState,
    circuit::{Change, Circuit, Passage, Phase},
    settings::{Sample, Settings, Threshold},
};
use crate::{
    base::{Clock, Exit, Key, KeyMap, Nanos, Outcome, SECOND, log, nanos},
    chain::BreakerCall,
};

/// A call that is dropped after waiting this many times as long as answers take has most likely met a timeout.
const HUNG: u64 = 5;
/// The usual response time is a moving mean over about this many calls.
const MEAN_OF: u64 = 16;

/// When an endpoint is ejected, and for how long.
///
/// By default it is ejected by 5 failures in a row, or if over half of at least 20 calls fail in a window of 10 s.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Ejection {
    settings: Settings,
    longest: Nanos,
}

impl Default for Ejection {
    fn default() -> Self {
        let settings = Settings {
            threshold: Threshold::Ratio(0.5),
            max_rt: Nanos::MAX,
            counts_failures: true,
            open_for: 10 * SECOND,
            min_calls: 20,
            interval: 10 * SECOND,
            run_calls: 5,
            run_length: 0,
            probes: 1,
        };
        Self { settings, longest: 300 * SECOND }
    }
}

impl Ejection {
    /// Sets how many failures in a row eject an endpoint. It is at least 1.
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.settings.run_calls = failures;
        self
    }

    /// Also counts a call as a failure if its response takes longer than this.
    pub fn slower_than(mut self, max_rt: Duration) -> Self {
        self.settings.max_rt = nanos(max_rt);
        self
    }

    /// Makes an ejection last `first`, and each further one `first` longer, up to `longest`. The defaults are 10 s and
    /// 5 minutes. Each `first` that an endpoint then spends in service takes one step off again.
    pub fn duration(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.open_for = nanos(first).max(1);
        self.longest = nanos(longest).max(self.settings.open_for);
        self
    }
}

/// One endpoint of a service, from [`Resource::endpoints`](crate::Resource::endpoints).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointStatus {
    /// Its name.
    pub name: String,
    /// Whether it is ejected, which it is until a probe succeeds.
    pub is_ejected: bool,
    /// The time until it may take a probe. It is zero if it may now, or is in service.
    pub next_probe: Duration,
    /// How often it has been ejected. A failed probe counts.
    pub ejections: u64,
    /// Its calls that have not ended.
    pub in_flight: u64,
}

/// The endpoints of one service. A call to another host takes far longer than this lock, so there is just the one.
pub(crate) struct Pool {
    resource: SmolStr,
    ejection: Ejection,
    pub(crate) clock: Clock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    members: KeyMap<Member>,
    /// The endpoints that may take a call, unless it is `outdated_at` or later.
    usable: Vec<Key>,
    outdated_at: Nanos,
    are_all_ejected: bool,
    /// Whether the `Sentinel`'s switch is off.
    is_off: bool,
    usual_rt: Option<Nanos>,
    /// Dropping the sender wakes those who wait for an ejected endpoint.
    changed: Option<(oneshot::Sender<()>, Changed)>,
}

pub(crate) type Changed = Shared<oneshot::Receiver<()>>;

#[derive(Default)]
struct Member {
    name: Arc<str>,
    /// It leaves the pool with its last handle.
    handles: usize,
    circuit: Circuit,
    /// Its last ejection lasted this many times as long as the first.
    level: u64,
    ejections: u64,
    in_flight: u64,
}

/// Whether an endpoint may take a call.
pub(crate) enum Readiness {
    Ready,
    /// Ask again at that time, or when the future ends.
    Ejected(Nanos, Changed),
}

/// A call that an endpoint has taken. Dropping it unfinished says nothing of the endpoint.
pub(crate) struct Attempt {
    pool: Arc<Pool>,
    call: BreakerCall,
    /// Whether the endpoint was used though it was ejected, because all were.
    is_last_resort: bool,
    has_responded: bool,
    exit: Option<Exit>,
}

impl Member {
    /// The time from which it may take a call.
    fn usable_at(&self, settings: &Settings) -> Nanos {
        if let Passage::None { until, .. } = self.circuit.passage(settings) { until } else { 0 }
    }

    fn is_ejected(&self) -> bool {
        self.circuit.phase != Phase::Closed
    }
}

impl State {
    fn refresh(&mut self, settings: &Settings, now: Nanos) {
        if now < self.outdated_at {
            return;
        }
        let are_all_ejected = self.members.values().all(Member::is_ejected);
        if self.are_all_ejected && !are_all_ejected {
            // What failed them all is over. The first one back must not carry the whole load for minutes.
            for member in self.members.values_mut() {
                if let Phase::Open { retry_at } = &mut member.circuit.phase {
                    *retry_at = now.min(*retry_at);
                }
            }
        }
        (self.are_all_ejected, self.outdated_at) = (are_all_ejected, Nanos::MAX);
        self.usable.clear();
        for (key, member) in &self.members {
            match member.usable_at(settings) {
                at if at <= now || are_all_ejected || self.is_off => self.usable.push(*key),
                at => self.outdated_at = self.outdated_at.min(at),
            }
        }
    }
}

impl Pool {
    pub(crate) fn new(resource: &str, ejection: Ejection, clock: Clock) -> Arc<Self> {
        Arc::new(Self { resource: resource.into(), ejection, clock, state: Mutex::default() })
    }

    pub(crate) fn resource(&self) -> &str {
        &self.resource
    }

    /// Adds a handle of the endpoint `name`, which joins the pool if it had none.
    pub(crate) fn join(&self, name: &str) -> Key {
        let key = Key::of(name);
        self.change(|state| {
            let member = state.members.entry(key).or_insert_with(|| Member { name: name.into(), ..Member::default() });
            member.handles += 1;
            ((), member.handles == 1)
        });
        key
    }

    pub(crate) fn leave(&self, key: Key) {
        self.change(|state| {
            let member = state.members.get_mut(&key).expect("it has a handle");
            member.handles -= 1;
            ((), member.handles == 0 && state.members.remove(&key).is_some())
        });
    }

    pub(crate) fn set_enabled(&self, enabled: bool) {
        self.change(|state| (state.is_off = !enabled, true));
    }

    pub(crate) fn readiness(&self, key: Key) -> Readiness {
        let (now, state) = (self.clock.nanos(), &mut *self.state.lock());
        state.refresh(&self.ejection.settings, now);
        let usable_at = state.members[&key].usable_at(&self.ejection.settings);
        if usable_at <= now || state.are_all_ejected || state.is_off {
            return Readiness::Ready;
        }
        let (_, changed) = state.changed.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            (sender, receiver.shared())
        });
        Readiness::Ejected(usable_at, changed.clone())
    }

    /// Starts a call on the endpoint `key`, or else on the less busy of two that are picked at random.
    pub(crate) fn start(self: &Arc<Self>, key: Option<Key>, now: Nanos) -> Option<(Attempt, Arc<str>)> {
        let settings = &self.ejection.settings;
        self.change(|state| {
            state.refresh(settings, now);
            let choose = || {
                let (usable, length) = (&state.usable, state.usable.len());
                let first = fastrand::usize(..length.max(1));
                let second = (first + fastrand::usize(1..length.max(2))).checked_rem(length)?;
                [usable[first], usable[second]].into_iter().min_by_key(|key| state.members[key].in_flight)
            };
            let Some(key) = key.or_else(choose) else { return (None, false) };
            let member = state.members.get_mut(&key).expect("it has a handle");
            member.in_flight += 1;
            let entered = member.circuit.enter(settings, now, 0);
            member.circuit.changes.clear();
            let call = BreakerCall { key, ..BreakerCall::new(now, entered == Ok(true)) };
            let is_last_resort = entered.is_err() && state.are_all_ejected;
            let attempt = Attempt { pool: self.clone(), call, is_last_resort, has_responded: false, exit: None };
            (Some((attempt, member.name.clone())), call.is_probe)
        })
    }

    pub(crate) fn statuses(&self) -> Vec<EndpointStatus> {
        let (now, state) = (self.clock.nanos(), &mut *self.state.lock());
        state.refresh(&self.ejection.settings, now);
        let status = |member: &Member| EndpointStatus {
            name: member.name.to_string(),
            is_ejected: member.is_ejected(),
            next_probe: Duration::from_nanos(member.usable_at(&self.ejection.settings).saturating_sub(now)),
            ejections: member.ejections,
            in_flight: member.in_flight,
        };
        state.members.values().map(status).collect()
    }

    /// Lets `judge` move the circuit of the endpoint `key`, with the settings of its next ejection.
    fn update(&self, key: Key, judge: impl FnOnce(&mut Member, &Settings, &mut Option<Nanos>, Nanos)) {
        let (Ejection { settings, longest }, now) = (self.ejection, self.clock.nanos());
        let news = self.change(|state| {
            let Some(member) = state.members.get_mut(&key) else { return (None, false) };
            let in_service = if member.is_ejected() { 0 } else { now.saturating_sub(member.circuit.closed_by) };
            let level = member.level.saturating_sub(in_service / settings.open_for) + 1;
            let (open_for, before) =
                (settings.open_for.saturating_mul(level).min(longest), member.usable_at(&settings));
            judge(member, &Settings { open_for, ..settings }, &mut state.usual_rt, now);
            let (after, last) = (member.usable_at(&settings), member.circuit.changes.drain(..).next_back());
            // A probe that is given back leaves the breaker open, and due at once.
            let news = last.filter(|Change { to, .. }| *to == BreakerState::Closed || after > now);
            if news.is_some() && member.is_ejected() {
                (member.level, member.ejections) = (open_for.div_ceil(settings.open_for), member.ejections + 1);
            }
            (news.map(|_| (member.name.clone(), after.saturating_sub(now))), last.is_some() || before != after)
        });
        let Some((endpoint, ejected_for)) = news else { return };
        let (resource, duration) = (self.resource(), Duration::from_nanos(ejected_for));
        log(|| match ejected_for {
            0 => tracing::info!(target: "tower_sentinel", ?resource, ?endpoint, "an endpoint is back in service"),
            _ => tracing::warn!(target: "tower_sentinel", ?resource, ?endpoint, ?duration, "an endpoint was ejected"),
        });
    }

    /// `change` also says whether it may have changed which endpoints are usable.
    fn change<R>(&self, change: impl FnOnce(&mut State) -> (R, bool)) -> R {
        let mut state = self.state.lock();
        let (result, is_outdated) = change(&mut state);
        if is_outdated {
            state.outdated_at = 0;
            // A waker may do anything, so the sender is dropped outside the lock.
            let _changed = state.changed.take();
            drop(state);
        }
        result
    }
}

impl Attempt {
    /// The head of the response has come. The outcome may not be known, and is then given as a success.
    pub(crate) fn respond(&mut self, exit: &Exit) {
        self.has_responded = exit.outcome == Outcome::Success;
        if self.call.is_probe && self.pool.ejection.settings.sample(exit) == Sample::Good {
            self.pool.update(self.call.key, |member, settings, _, now| {
                member.circuit.respond(settings, now, &mut self.call);
            });
        }
    }

    pub(crate) fn complete(mut self, exit: Exit) {
        self.exit = Some(exit);
    }

    /// Ejects the endpoint for `duration`, and says whether another is left in service.
    pub(crate) fn pause(&self, duration: Nanos) -> bool {
        self.pool.update(self.call.key, |member, _, _, now| {
            let retry_at = now.saturating_add(duration);
            match &mut member.circuit.phase {
                Phase::Open { retry_at: earlier } => *earlier = retry_at.max(*earlier),
                _ => member.circuit.go(Phase::Open { retry_at }, false),
            }
        });
        !self.pool.state.lock().members.values().all(Member::is_ejected)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.pool.update(self.call.key, |member, settings, usual_rt, now| {
            member.in_flight = member.in_flight.saturating_sub(1);
            let (sample, rt) = self.exit.map_or((Sample::Nothing, 0), |exit| (settings.sample(&exit), exit.rt));
            // A timeout further out drops the call, so that is all that a host that hangs ever shows.
            let has_hung = !self.has_responded && usual_rt.is_some_and(|usual| rt / HUNG > usual);
            let sample = if sample == Sample::Nothing && has_hung { Sample::Bad } else { sample };
            if sample == Sample::Good {
                *usual_rt = Some(usual_rt.map_or(rt, |usual| usual - usual / MEAN_OF + rt / MEAN_OF));
            }
            if sample == Sample::Good && self.is_last_resort && member.is_ejected() {
                member.circuit.closed_by = self.call.start;
                member.circuit.go(Phase::Closed, false);
            }
            member.circuit.judge(settings, now, &self.call, sample);
        });
    }
}

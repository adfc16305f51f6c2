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

    /// Also counts a call as a failure when its response comes, if that has taken longer than this. One that never
    /// comes needs a timeout.
    pub fn slower_than(mut self, max_rt: Duration) -> Self {
        self.settings.max_rt = nanos(max_rt);
        self
    }

    /// Makes an ejection last `first`, and each further one `first` longer, up to `longest`. The defaults are 10 s and
    /// 5 minutes. Each `first` that an endpoint then spends in service takes as much off its next ejection.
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
    /// Whether it is ejected, which it is until a probe succeeds, or a pause that it has asked for is over.
    pub is_ejected: bool,
    /// The time until it may take a call. It is zero if it may now, or is in service.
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
    takes_any: bool,
    answers: Answers,
    /// Dropping the sender wakes those who wait for an ejected endpoint.
    changed: Option<(oneshot::Sender<()>, Changed)>,
}

/// The good calls of all the endpoints.
#[derive(Default)]
struct Answers {
    count: u64,
    usual_rt: Nanos,
}

pub(crate) type Changed = Shared<oneshot::Receiver<()>>;

#[derive(Default)]
struct Member {
    name: Arc<str>,
    /// It leaves the pool with its last handle.
    handles: usize,
    circuit: Circuit,
    paused_until: Nanos,
    /// Whether its last call was good.
    is_well: bool,
    /// The count of [`Answers`] at its last good call, and at the start of the last call that it left unanswered.
    answered_at: u64,
    dropped_at: u64,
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
    /// The count of [`Answers`] at its start.
    answers: u64,
    has_responded: bool,
    is_complete: bool,
}

impl Member {
    /// The time from which it may take a call. As a last resort, only its own wish for a pause holds it back.
    fn usable_at(&self, settings: &Settings, is_last_resort: bool) -> Nanos {
        match self.circuit.passage(settings) {
            Passage::None { until, .. } if !is_last_resort => until.max(self.paused_until),
            _ => self.paused_until,
        }
    }

    fn is_ejected(&self, now: Nanos) -> bool {
        self.circuit.phase != Phase::Closed || now < self.paused_until
    }
}

impl State {
    fn refresh(&mut self, settings: &Settings, now: Nanos) {
        if now < self.outdated_at {
            return;
        }
        let are_all_ejected = self.members.values().all(|member| member.is_ejected(now));
        if self.are_all_ejected && !are_all_ejected {
            // What failed them all is over. The first one back must not carry the whole load for minutes.
            for member in self.members.values_mut() {
                member.level = 0;
                if let Phase::Open { retry_at } = &mut member.circuit.phase {
                    *retry_at = now.min(*retry_at);
                }
            }
        }
        (self.are_all_ejected, self.outdated_at) = (are_all_ejected, Nanos::MAX);
        self.usable.clear();
        for (key, member) in &self.members {
            match member.usable_at(settings, are_all_ejected) {
                at if at <= now => self.usable.push(*key),
                at => self.outdated_at = self.outdated_at.min(at),
            }
        }
        // With all paused, the resource is too. Its calls must get as far as being refused.
        self.takes_any = self.is_off || self.usable.is_empty();
        if self.takes_any {
            self.usable = self.members.keys().copied().collect();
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
        let usable_at = state.members[&key].usable_at(&self.ejection.settings, state.are_all_ejected);
        if usable_at <= now || state.takes_any {
            return Readiness::Ready;
        }
        let (_, changed) = state.changed.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            (sender, receiver.shared())
        });
        Readiness::Ejected(state.outdated_at, changed.clone())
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
            let (pool, answers) = (self.clone(), state.answers.count);
            let attempt = Attempt { pool, call, is_last_resort, answers, has_responded: false, is_complete: false };
            (Some((attempt, member.name.clone())), call.is_probe)
        })
    }

    pub(crate) fn statuses(&self) -> Vec<EndpointStatus> {
        let (now, state) = (self.clock.nanos(), &mut *self.state.lock());
        state.refresh(&self.ejection.settings, now);
        let status = |member: &Member| EndpointStatus {
            name: member.name.to_string(),
            is_ejected: member.is_ejected(now),
            next_probe: Duration::from_nanos(member.usable_at(&self.ejection.settings, false).saturating_sub(now)),
            ejections: member.ejections,
            in_flight: member.in_flight,
        };
        state.members.values().map(status).collect()
    }

    /// Lets `judge` move the circuit of the endpoint `key`, with the settings of its next ejection.
    fn update(&self, key: Key, judge: impl FnOnce(&mut Member, &Settings, &mut Answers, Nanos)) {
        let (Ejection { settings, longest }, now) = (self.ejection, self.clock.nanos());
        let news = self.change(|state| {
            let Some(member) = state.members.get_mut(&key) else { return (None, false) };
            let in_service =
                if member.circuit.phase != Phase::Closed { 0 } else { now.saturating_sub(member.circuit.closed_by) };
            let level = member.level.saturating_sub(in_service / settings.open_for) + 1;
            let (open_for, before) =
                (settings.open_for.saturating_mul(level).min(longest), member.usable_at(&settings, false));
            judge(member, &Settings { open_for, ..settings }, &mut state.answers, now);
            let (after, last) = (member.usable_at(&settings, false), member.circuit.changes.drain(..).next_back());
            // A probe that is given back leaves the breaker open, and due at once.
            let is_open = matches!(member.circuit.phase, Phase::Open { retry_at } if retry_at > now);
            let news = last.filter(|Change { to, .. }| *to == BreakerState::Closed || is_open);
            if news.is_some() && is_open {
                (member.level, member.ejections) = (open_for.div_ceil(settings.open_for), member.ejections + 1);
            }
            (news.map(|_| (member.name.clone(), if is_open { open_for } else { 0 })), last.is_some() || before != after)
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

    /// Judges the endpoint by the call's end. Says whether a failure is the endpoint's alone, and so says nothing of the
    /// service: its last call was not good either, and another endpoint is in service.
    pub(crate) fn complete(&mut self, exit: &Exit) -> bool {
        let mut was_well = false;
        self.is_complete = true;
        self.pool.update(self.call.key, |member, settings, answers, now| {
            (was_well, member.in_flight) = (member.is_well, member.in_flight.saturating_sub(1));
            let sample = match settings.sample(exit) {
                Sample::Nothing if !self.has_responded && self.has_hung(member, answers, exit.rt) => Sample::Bad,
                sample => sample,
            };
            if sample == Sample::Good {
                let weight = MEAN_OF.min(answers.count + 1);
                answers.usual_rt = answers.usual_rt - answers.usual_rt / weight + exit.rt / weight;
                answers.count += 1;
                member.answered_at = answers.count;
                if self.is_last_resort && member.circuit.phase != Phase::Closed {
                    member.circuit.closed_by = self.call.start;
                    member.circuit.go(Phase::Closed, false);
                }
            }
            member.is_well = sample == Sample::Good || was_well && sample == Sample::Nothing;
            member.circuit.judge(settings, now, &self.call, sample);
        });
        let is_in_service = |(key, other): (&Key, &Member)| *key != self.call.key && !other.is_ejected(self.call.start);
        exit.outcome == Outcome::Failure && !was_well && self.pool.state.lock().members.iter().any(is_in_service)
    }

    /// A timeout further out drops the call, so that is all that a host that hangs ever shows. Callers also leave slow
    /// routes, but then this endpoint answers other calls meanwhile, or no endpoint answers any.
    fn has_hung(&self, member: &mut Member, answers: &Answers, rt: Nanos) -> bool {
        let is_alone = member.answered_at <= self.answers && answers.count > member.dropped_at;
        let has_hung = is_alone && rt / HUNG > answers.usual_rt;
        member.dropped_at = if has_hung { self.answers } else { member.dropped_at };
        has_hung
    }

    /// Leaves the endpoint alone for `duration`. Returns how long it is until any endpoint may take a call.
    pub(crate) fn pause(&mut self, duration: Nanos) -> Nanos {
        let now = self.pool.clock.nanos();
        self.is_last_resort = false;
        self.pool.change(|state| {
            if let Some(member) = state.members.get_mut(&self.call.key) {
                member.ejections += u64::from(!member.is_ejected(now));
                member.paused_until = member.paused_until.max(now.saturating_add(duration));
            }
            let first = state.members.values().map(|member| member.paused_until).min();
            (first.unwrap_or(0).saturating_sub(now), true)
        })
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.is_complete {
            self.complete(&Exit { outcome: Outcome::Cancelled, rt: 0 });
        }
    }
}

//! The engine against a plain model, over random rules, calls, cancellations and reloads.

mod circuit;
mod limits;

use futures::FutureExt;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use tower_sentinel::{Admission, Entry, NodeStats, Outcome, Waiting};

use self::limits::{Arrival, Limits, SHAPES, Thresholds};
use crate::rig::*;

#[derive(Clone, Debug)]
enum Step {
    Call(Arrival),
    Advance(u64),
    End(Index, Outcome),
    Abandon(Index),
    Reload(Thresholds),
}

fn thresholds() -> impl Strategy<Value = Thresholds> {
    // High thresholds are served from leases, and low ones under the lock.
    let threshold = prop_oneof![1 => Just(0_u32), 8 => 1..8_u32, 8 => 8..40_u32];
    prop::collection::vec(prop::option::weighted(0.25, threshold), SHAPES.len())
}

fn step() -> impl Strategy<Value = Step> {
    let names = (prop::sample::select(&["a", "a", "a", "b"][..]), prop::sample::select(&["", "x", "y", "z"][..]));
    let flags = (any::<[bool; 3]>(), prop::bool::weighted(0.2), prop::bool::weighted(0.8));
    let arrival = (names, flags, prop_oneof![4 => Just(1_u32), 1 => 2..5_u32]).prop_map(
        |((resource, origin), ([inbound, door, value], prioritized, can_wait), units)| {
            let (entrance, value) = (if door { "door" } else { "gate" }, if value { "u" } else { "v" });
            Arrival { resource, origin, entrance, value, units, inbound, prioritized, can_wait }
        },
    );
    let outcome = prop::sample::select(&[Outcome::Success, Outcome::Success, Outcome::Failure, Outcome::Cancelled][..]);
    prop_oneof![
        40 => arrival.prop_map(Step::Call),
        10 => prop_oneof![4 => 0..150_u64, 2 => (1..6_u64).prop_map(|tenths| tenths * 100), 1 => 0..3000_u64].prop_map(Step::Advance),
        25 => (any::<Index>(), outcome).prop_map(|(call, outcome)| Step::End(call, outcome)),
        3 => any::<Index>().prop_map(Step::Abandon),
        1 => thresholds().prop_map(Step::Reload),
    ]
}

struct Live<T> {
    id: usize,
    arrival: Arrival,
    /// When the call starts, or started.
    start: u64,
    held: T,
}

/// What the statistics of `a` must show: passed, blocked, completed, errors and cancelled.
type Totals = [u64; 5];

struct Run {
    rig: Rig,
    limits: Limits,
    now: u64,
    waiting: Vec<Live<Waiting>>,
    running: Vec<Live<Entry>>,
    totals: Totals,
}

impl Run {
    fn take(&mut self, id: usize, step: Step) {
        match step {
            Step::Call(arrival) => self.call(id, arrival),
            Step::Advance(by) => self.advance(by),
            Step::End(index, outcome) if !self.running.is_empty() => self.end(index.index(self.running.len()), outcome),
            Step::Abandon(index) if !self.waiting.is_empty() => {
                self.limits.abandon(self.waiting.remove(index.index(self.waiting.len())).id);
            }
            Step::Reload(thresholds) => {
                self.limits.reload(&thresholds);
                self.rig.load(self.limits.rules());
            }
            Step::End(..) | Step::Abandon(_) => {}
        }
    }

    fn call(&mut self, id: usize, mut arrival: Arrival) {
        // A pacer remembers one turn back only, so the turns of abandoned bookings would not come back exactly.
        arrival.prioritized &= !self.limits.paces();
        let Arrival { resource, origin, entrance, value, units, inbound, prioritized, can_wait } = arrival;
        let mut call = self.rig.call(resource).origin(origin).entrance(entrance).arg(value).count(units);
        call = if inbound { call.inbound() } else { call };
        call = if prioritized { call.prioritized() } else { call };
        let admission =
            if can_wait { call.admit() } else { call.try_enter().map_or_else(Admission::Blocked, Admission::Admitted) };
        match (admission, self.limits.admit(id, &arrival, self.now)) {
            (Admission::Admitted(entry), Ok(0)) => self.start(id, arrival, entry),
            (Admission::Waiting(held), Ok(wait)) if held.delay() == ms(wait) => {
                self.waiting.push(Live { id, arrival, start: self.now + wait, held });
            }
            (Admission::Blocked(blocked), Err(kind)) if blocked.kind() == kind => self.count(&arrival, 1),
            (engine, model) => panic!("step {id} at {}: the engine says {engine:?}, and the model {model:?}", self.now),
        }
    }

    fn start(&mut self, id: usize, arrival: Arrival, held: Entry) {
        self.count(&arrival, 0);
        self.limits.start(&arrival, self.now);
        self.running.push(Live { id, arrival, start: self.now, held });
    }

    fn advance(&mut self, by: u64) {
        self.now += by;
        self.rig.at(self.now);
        for mut waiter in std::mem::take(&mut self.waiting) {
            let entered = (&mut waiter.held).now_or_never();
            assert_eq!(entered.is_some(), waiter.start <= self.now);
            match entered {
                Some(entry) => self.start(waiter.id, waiter.arrival, entry.unwrap()),
                None => self.waiting.push(waiter),
            }
        }
    }

    fn end(&mut self, index: usize, outcome: Outcome) {
        let mut call = self.running.remove(index);
        call.held.set_outcome(outcome);
        self.limits.end(call.id, self.now, self.now - call.start, outcome);
        self.count(&call.arrival, if outcome == Outcome::Cancelled { 4 } else { 2 });
        if outcome == Outcome::Failure {
            self.count(&call.arrival, 3);
        }
    }

    fn count(&mut self, arrival: &Arrival, figure: usize) {
        if arrival.resource == "a" {
            self.totals[figure] += u64::from(arrival.units);
        }
    }

    fn check_statistics(&self) {
        let (a, b) = (self.rig.resource("a"), self.rig.resource("b"));
        let (stats, total) = (a.stats(), a.stats().total);
        assert_eq!([total.passed, total.blocked, total.completed, total.errors, total.cancelled], self.totals);
        assert_eq!(stats.second.passed, self.limits.started_in_window(self.now));

        let running =
            |test: &dyn Fn(&Arrival) -> bool| self.running.iter().filter(|call| test(&call.arrival)).count() as u64;
        assert_eq!(stats.in_flight, running(&|call| call.resource == "a"));
        assert_eq!(self.rig.inbound_stats().in_flight, running(&|call| call.inbound));
        for (name, node) in a.origins() {
            assert_eq!(node.in_flight, running(&|call| call.resource == "a" && call.origin == name));
        }
        assert_eq!(a.entrances().into_values().sum::<NodeStats>(), stats);
        assert_eq!(self.rig.call_tree().stats, [stats, b.stats()].into_iter().sum());
        assert_eq!(a.history().iter().map(|(_, counts)| counts.passed).sum::<u64>(), stats.minute.passed);
        assert_eq!(a.snapshot().latency().buckets().map(|(_, count)| count).sum::<u64>(), total.completed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_engine_decides_as_the_model_does_and_its_statistics_add_up(
        first in thresholds(),
        steps in prop::collection::vec(step(), 1..600),
    ) {
        let limits = Limits::new(&first);
        let (rig, waiting, running) = (Rig::new(limits.rules()), Vec::new(), Vec::new());
        let mut run = Run { rig, limits, now: 0, waiting, running, totals: Totals::default() };
        for (id, step) in steps.into_iter().enumerate() {
            run.take(id, step);
            if id % 32 == 0 {
                run.check_statistics();
            }
        }
        while !run.running.is_empty() {
            run.end(0, Outcome::Success);
        }
        run.check_statistics();
    }
}

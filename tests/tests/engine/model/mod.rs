//! The engine against a plain model, over random rules, calls, cancellations and reloads.
//!
//! For a longer search, set `PROPTEST_CASES`.

mod calls;
mod circuit;
mod limits;
mod log;
mod meter;
mod shapes;
mod steps;
mod warmth;

use futures::FutureExt;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use tower_sentinel::{Admission, BlockKind, Entry, Outcome, Waiting};

use self::{
    calls::Arrival,
    limits::Limits,
    log::{Event, Log},
    meter::Use,
    shapes::{Measure, Spec},
    steps::Step,
};
use crate::rig::*;

/// The time at which a run starts. The model looks back from it.
const START: u64 = 60_000;

struct Live<T> {
    id: usize,
    arrival: Arrival,
    /// When the call starts, or started; `None` once it has completed.
    start: Option<u64>,
    held: T,
}

struct Run {
    rig: Rig,
    limits: Limits,
    log: Log,
    now: u64,
    waiting: Vec<Live<Waiting>>,
    running: Vec<Live<Entry>>,
    /// The last call before a reload changed a pacer. How such a call's turn goes back is only estimated.
    last_before_repacing: Option<usize>,
}

impl Run {
    fn new(specs: Vec<Spec>) -> Self {
        let (limits, log, waiting, running) = Default::default();
        let mut run =
            Self { rig: Rig::new(rules![]), limits, log, now: 0, waiting, running, last_before_repacing: None };
        run.advance(START);
        run.load(specs);
        run
    }

    fn take(&mut self, id: usize, step: Step) {
        match step {
            Step::Call(arrival, outer) => self.call(id, arrival, outer.and_then(|outer| pick(outer, &self.running))),
            Step::Advance(by) => self.advance(by),
            Step::Complete(index, outcome) => {
                if let Some(index) = pick(index, &self.running) {
                    self.running[index].held.complete(outcome);
                    self.complete(index, outcome);
                }
            }
            Step::End(index, outcome) => {
                pick(index, &self.running).into_iter().for_each(|index| self.end(index, outcome))
            }
            Step::Abandon(index) => {
                if let Some(index) = pick(index, &self.waiting)
                    && Some(self.waiting[index].id) > self.last_before_repacing
                {
                    let Live { id, arrival, .. } = self.waiting.remove(index);
                    self.limits.hand_back(id);
                    arrival.visits().for_each(|visit| self.log.write(&visit, self.now, Event::Abandon));
                }
            }
            Step::Reload { removed, edited, added } => {
                let mut specs = self.limits.specs().to_vec();
                for index in removed {
                    pick(index, &specs).map(|index| specs.remove(index));
                }
                for (index, setting) in edited {
                    pick(index, &specs).into_iter().for_each(|index| specs[index].setting = setting);
                }
                self.load([specs, added].concat());
            }
        }
    }

    fn load(&mut self, specs: Vec<Spec>) {
        let of_a = self.running.iter().filter(|call| call.arrival.resources.contains(&"a"));
        let running = of_a.map(|call| Use { id: call.id, time: self.now, units: 1 }).collect();
        let pacers = self.limits.pacers();
        // A limit that is added would follow one over another interval that goes. The model has those go first.
        let stays = |old: &&Spec| specs.iter().any(|new| new.place() == old.place());
        let has_interval = |spec: &&Spec| {
            matches!(spec.measure, Measure::Rate(..) | Measure::Tokens(_)) && spec.kind() != BlockKind::System
        };
        self.rig.load(
            self.limits.specs().iter().filter(|old| stays(old) || !has_interval(old)).flat_map(Spec::rules).collect(),
        );
        self.limits.reload(specs, &self.log, self.waiting.is_empty().then_some(running));
        if self.limits.pacers() != pacers {
            self.last_before_repacing = self.waiting.last().map(|call| call.id);
        }
        self.rig.load(self.limits.rules());
    }

    fn call(&mut self, id: usize, mut arrival: Arrival, outer: Option<usize>) {
        let admission = match outer.map(|index| &mut self.running[index]) {
            Some(outer) => {
                (arrival.origin, arrival.entrance) = (outer.arrival.origin, outer.arrival.entrance);
                outer.held.in_scope(|| arrival.make(&self.rig, true))
            }
            None => arrival.make(&self.rig, false),
        };
        match (admission, self.limits.admit(id, &arrival, self.now, &mut self.log)) {
            (Admission::Admitted(entry), Ok(0)) => self.start(id, arrival, entry),
            (Admission::Waiting(held), Ok(wait)) if held.delay() == ms(wait) => {
                self.waiting.push(Live { id, arrival, start: Some(self.now + wait), held });
            }
            (Admission::Blocked(blocked), Err(rule)) if blocked.rule() == Some(&*rule) => {}
            (engine, model) => panic!("step {id} at {}: the engine says {engine:?}, and the model {model:?}", self.now),
        }
    }

    fn start(&mut self, id: usize, arrival: Arrival, held: Entry) {
        self.limits.start(id, self.now);
        arrival.visits().for_each(|visit| self.log.write(&visit, self.now, Event::Pass));
        self.running.push(Live { id, arrival, start: Some(self.now), held });
    }

    fn advance(&mut self, by: u64) {
        self.now += by;
        self.rig.at(self.now);
        for mut waiter in std::mem::take(&mut self.waiting) {
            let entered = (&mut waiter.held).now_or_never();
            assert_eq!(entered.is_some(), waiter.start <= Some(self.now));
            match entered {
                Some(entry) => self.start(waiter.id, waiter.arrival, entry.unwrap()),
                None => self.waiting.push(waiter),
            }
        }
    }

    /// Only a call's first outcome counts.
    fn complete(&mut self, index: usize, outcome: Outcome) {
        let call = &mut self.running[index];
        if let Some(rt) = call.start.take().map(|start| self.now - start) {
            self.limits.complete(call.id, self.now, rt, outcome);
            call.arrival.visits().for_each(|visit| self.log.write(&visit, self.now, Event::Complete(outcome, rt)));
        }
    }

    fn end(&mut self, index: usize, outcome: Outcome) {
        self.complete(index, outcome);
        let mut call = self.running.remove(index);
        call.held.set_outcome(outcome);
        self.limits.release(call.id);
        call.arrival.visits().for_each(|visit| self.log.write(&visit, self.now, Event::Release));
    }
}

fn pick<T>(index: Index, among: &[T]) -> Option<usize> {
    (!among.is_empty()).then(|| index.index(among.len()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_engine_decides_as_the_model_does_and_its_statistics_add_up(
        first in vec(steps::spec(), 1..10),
        steps in vec(steps::step(), 1..600),
    ) {
        let mut run = Run::new(first);
        for (id, step) in steps.into_iter().enumerate() {
            run.take(id, step);
            if id % 64 == 63 {
                run.log.assert_matches(&run.rig, run.now);
            }
        }
        while !run.running.is_empty() {
            run.end(0, Outcome::Success);
        }
        run.log.assert_matches(&run.rig, run.now);
    }
}

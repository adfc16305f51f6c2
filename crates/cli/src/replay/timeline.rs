//! Moves the clock through the wake-ups and exits of the calls that are under way.

use std::{collections::BTreeMap, time::Duration};

use futures::FutureExt;
use tower_sentinel_core::{Admission, Blocked, Entry, ManualClock, Waiting};

use super::record::Millis;

const MAX_UNDER_WAY: usize = 1_000_000;

/// What the rules made of a call.
pub(super) enum Decision {
    Pass,
    Wait(Millis),
    Block(Blocked),
}

/// How an admitted call goes.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The call's place in the input.
    pub(super) number: u64,
    pub(super) rt: Millis,
    pub(super) failed: bool,
}

enum Event {
    Wake(Waiting, Run),
    Exit(Entry),
}

/// Within one millisecond, calls wake before any exits.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Wake,
    Exit,
}

pub(super) struct Timeline {
    clock: ManualClock,
    now: Millis,
    events: BTreeMap<(Millis, Turn, u64), Event>,
}

impl Timeline {
    pub(super) fn new(clock: ManualClock) -> Self {
        Self { clock, now: 0, events: BTreeMap::new() }
    }

    /// Plays all that happens up to and at `time`. The clock never goes back.
    pub(super) fn advance_to(&mut self, time: Millis) {
        let time = time.max(self.now);
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= time) {
            let ((at, ..), event) = next.remove_entry();
            self.set(at);
            match event {
                Event::Wake(waiting, run) => {
                    let entry = waiting.now_or_never().and_then(Result::ok);
                    self.start(entry.expect("with local rules, only time stands between a waiter and its entry"), run);
                }
                Event::Exit(entry) => drop(entry),
            }
        }
        self.set(time);
    }

    pub(super) fn now(&self) -> Millis {
        self.now
    }

    /// Takes charge of a call that has just been checked.
    pub(super) fn follow(&mut self, admission: Admission, run: Run) -> Result<Decision, String> {
        if self.events.len() >= MAX_UNDER_WAY {
            return Err(format!(
                "more than {MAX_UNDER_WAY} calls are under way at once; check the unit of the response times"
            ));
        }
        Ok(match admission {
            Admission::Blocked(blocked) => Decision::Block(blocked),
            Admission::Admitted(entry) if run.rt == 0 => {
                drop(marked(entry, run));
                Decision::Pass
            }
            Admission::Admitted(entry) => {
                self.start(entry, run);
                Decision::Pass
            }
            Admission::Waiting(waiting) => {
                let wait = waiting.delay().as_nanos().div_ceil(1_000_000) as Millis;
                self.events.insert((self.now + wait, Turn::Wake, run.number), Event::Wake(waiting, run));
                Decision::Wait(wait)
            }
        })
    }

    fn start(&mut self, entry: Entry, run: Run) {
        self.events.insert((self.now + run.rt, Turn::Exit, run.number), Event::Exit(marked(entry, run)));
    }

    fn set(&mut self, time: Millis) {
        if time != self.now {
            self.now = time;
            self.clock.set(Duration::from_millis(time));
        }
    }
}

fn marked(mut entry: Entry, run: Run) -> Entry {
    if run.failed {
        entry.fail();
    }
    entry
}

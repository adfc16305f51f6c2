//! Times pieces of work side by side.

use std::{
    array,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

const ROUNDS: usize = 11;
const ROUND: Duration = Duration::from_millis(15);

/// Something to time: it is given the thread's number and how many calls to make.
pub(crate) struct Work(Box<dyn Fn(usize, usize) + Send + Sync>);

impl Work {
    /// `call` gets a number that differs from call to call and from thread to thread.
    pub(crate) fn new(call: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self::with_state(|| (), move |(), index| call(index))
    }

    /// The same, for work that needs something of its own on each thread.
    pub(crate) fn with_state<S>(
        state: impl Fn() -> S + Send + Sync + 'static,
        call: impl Fn(&mut S, usize) + Send + Sync + 'static,
    ) -> Self {
        Self(Box::new(move |first, calls| {
            let mut state = state();
            (first..first + calls).for_each(|index| call(&mut state, index));
        }))
    }

    /// The allocations for each call, once the work is warm.
    pub(crate) fn allocations(&self) -> f64 {
        const CALLS: usize = 20_000;
        self.0(0, CALLS);
        allocation_counter::measure(|| self.0(0, CALLS)).count_total as f64 / CALLS as f64
    }

    /// Nanoseconds of one core for each call. The threads are new, so each first makes some calls that are not timed.
    fn time(&self, threads: usize, calls: usize, first: usize) -> f64 {
        let barrier = Barrier::new(threads);
        let spans: Vec<_> = thread::scope(|scope| {
            let run = |number: usize| {
                let first = first + number * 7_654_321;
                self.0(first + calls, calls.clamp(1, 20_000));
                barrier.wait();
                let start = Instant::now();
                self.0(first, calls);
                (start, Instant::now())
            };
            let running: Vec<_> = (0..threads).map(|number| scope.spawn(move || run(number))).collect();
            running.into_iter().map(|thread| thread.join().expect("the work panicked")).collect()
        });
        let (start, end) = spans.iter().fold(spans[0], |all, span| (all.0.min(span.0), all.1.max(span.1)));
        let cores = thread::available_parallelism().map_or(1, usize::from).min(threads);
        (end - start).as_nanos() as f64 * cores as f64 / (calls * threads) as f64
    }
}

/// The median time of each piece of work. They take turns, so that a slow spell of the machine falls on all alike.
pub(crate) fn compare<const N: usize>(threads: usize, works: [&Work; N]) -> [f64; N] {
    let calls = works.map(|work| (ROUND.as_nanos() as f64 / work.time(threads, 5000, 0)) as usize + 1);
    let round = |round: usize| -> [f64; N] { array::from_fn(|i| works[i].time(threads, calls[i], round * calls[i])) };
    let rounds: [_; ROUNDS] = array::from_fn(round);
    array::from_fn(|index| {
        let mut times = rounds.map(|round| round[index]);
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    })
}

//! A model of a tokio server, around a real [`Sentinel`] on the manual clock.
//!
//! As in tokio, each worker has a queue and a slot for the task that it last woke, steals when it has nothing to do,
//! and hears of sockets, timers and tasks that yielded only when it is idle or has run 61 tasks.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use fastrand::Rng;
use futures::FutureExt;
use parking_lot::Mutex;

use super::{
    report::{Answer, Report, Sent},
    workload::{Scenario, Work},
};
use tower_sentinel_core::{Admission, Entry, ManualClock, Outcome, Rules, Sentinel, Waiting};

/// The milliseconds of CPU that it takes to read a request or write a response, and to poll a task.
const IO_COST: f64 = 0.008;
const POLL_COST: f64 = 0.001;
const EVENT_INTERVAL: u32 = 61;

enum Event {
    Protect,
    ReadLimit,
    Arrival(usize),
    Timer(usize),
    HangUp(usize),
    Backend,
    /// Moves the clock, for the calls that wait on it.
    Tick,
    /// A worker is done computing.
    Resume(usize),
}

#[derive(Default)]
enum Stage {
    Unsent,
    Unread,
    Waiting(Waiting),
    Running(Entry),
    #[default]
    Over,
}

struct Task {
    stage: Stage,
    /// The route's entry, once the stage is that of the query.
    outer: Option<Entry>,
    work: VecDeque<Work>,
    has_connection: bool,
    /// Its step is not over, so a poll that something else has caused does nothing.
    blocked: bool,
    scheduled: bool,
    cancelled: bool,
}

#[derive(Default)]
struct Worker {
    busy: bool,
    /// The task that is in the middle of a poll.
    current: Option<usize>,
    next: Option<usize>,
    queue: VecDeque<usize>,
    yielded: Vec<usize>,
    ticks: u32,
}

struct Alarm(usize, Arc<Mutex<Vec<usize>>>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

#[derive(Default)]
struct Server {
    scenario: Scenario,
    sentinel: Sentinel,
    clock: ManualClock,
    /// The key of the event for the backend's next end.
    backend_due: (u64, u64),
    rng: Rng,
    now: f64,
    /// By time, then in the order in which they were added.
    events: BTreeMap<(u64, u64), Event>,
    added: u64,
    entered: u64,
    calls: Vec<Sent>,
    limits: Vec<Option<u32>>,
    tasks: Vec<Task>,
    workers: Vec<Worker>,
    /// Tasks whose socket or timer is ready, which no worker has heard of yet.
    ready: Vec<usize>,
    woken: Arc<Mutex<Vec<usize>>>,
    pool_queue: VecDeque<usize>,
    unsent: VecDeque<usize>,
}

pub(super) fn run(scenario: impl Into<Scenario>, seed: u64) -> Report {
    let (scenario, clock) = (scenario.into(), ManualClock::new());
    let workers = (0..scenario.workers).map(|_| Worker::default()).collect();
    let (sentinel, rng) = (Sentinel::builder().clock(clock.clone()).build(), Rng::with_seed(seed));
    let mut server = Server { scenario, sentinel, clock: clock.clone(), rng, workers, ..Server::default() };
    server.after(0.0, Event::ReadLimit);
    server.after(0.0, Event::Tick);
    server.after(server.scenario.protected_from, Event::Protect);
    (0..server.scenario.traffic.len()).for_each(|traffic| _ = server.after(0.0, Event::Arrival(traffic)));

    // Probes keep to the clock, so each seed starts at another time.
    let start = ManualClock::START + Duration::from_millis(server.rng.u64(..64_000));
    let end = server.scenario.length + server.scenario.deadline;
    while let Some(((time, _), event)) = server.events.pop_first().filter(|_| server.now < end) {
        server.now = time as f64 / 1e6;
        clock.set(start + Duration::from_nanos(time));
        server.ready.append(&mut server.woken.lock());
        server.handle(event);
        (0..server.workers.len()).for_each(|worker| server.work(worker));
    }
    server.tasks.clear();
    for traffic in &server.scenario.traffic {
        let state = server.sentinel.resource(&traffic.route).adaptive_limit();
        assert!(state.is_none_or(|state| (state.running, state.waiting) == (0, 0)), "calls have leaked: {state:?}");
    }
    let would_block = server.sentinel.rule_statuses().iter().map(|status| status.would_block).sum();
    Report {
        calls: server.calls,
        span: 0.0..server.scenario.length,
        would_block,
        entered: server.entered,
        limits: server.limits,
    }
}

impl Server {
    fn after(&mut self, delay: f64, event: Event) -> (u64, u64) {
        self.added += 1;
        let key = (((self.now + delay) * 1e6).round() as u64, self.added);
        self.events.insert(key, event);
        key
    }

    fn unblock(&mut self, task: usize) {
        self.tasks[task].blocked = false;
        self.ready.push(task);
    }

    fn watch_backend(&mut self) {
        while let Some(task) = self.scenario.backend.ended(self.now) {
            self.unblock(task);
        }
        self.events.remove(&self.backend_due);
        if let Some(delay) = self.scenario.backend.next_end() {
            self.backend_due = self.after(delay, Event::Backend);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Protect => {
                self.sentinel.load_rules(self.scenario.rules.iter().cloned().fold(Rules::new(), Rules::with)).unwrap();
            }
            Event::Arrival(traffic) if self.now < self.scenario.length => self.arrive(traffic),
            Event::Arrival(_) => {}
            Event::ReadLimit => {
                let state = self.sentinel.resource(&self.scenario.traffic[0].route).adaptive_limit();
                self.limits.push(state.and_then(|state| state.limit));
                self.after(1000.0, Event::ReadLimit);
            }
            Event::Tick => _ = self.after(5.0, Event::Tick),
            Event::Backend => self.watch_backend(),
            Event::Timer(task) => self.unblock(task),
            Event::HangUp(task) => match self.tasks[task].stage {
                Stage::Unsent => self.tasks[task].stage = Stage::Over,
                Stage::Over => {}
                _ => {
                    self.tasks[task].cancelled = true;
                    self.ready.push(task);
                }
            },
            Event::Resume(worker) => self.workers[worker].busy = false,
        }
        while self.scenario.streams > 0
            && let Some(task) = self.unsent.pop_front()
        {
            if matches!(self.tasks[task].stage, Stage::Unsent) {
                self.scenario.streams -= 1;
                self.tasks[task].stage = Stage::Unread;
                self.ready.push(task);
            }
        }
    }

    fn arrive(&mut self, traffic: usize) {
        for _ in 0..self.scenario.traffic[traffic].burst {
            let (id, work) = (self.tasks.len(), (self.scenario.traffic[traffic].handler)(self.now, &mut self.rng));
            let (stage, work) = (Stage::Unsent, work.into());
            self.tasks.push(Task {
                stage,
                outer: None,
                work,
                has_connection: false,
                blocked: false,
                scheduled: false,
                cancelled: false,
            });
            self.calls.push(Sent { traffic, at: self.now, answer: Answer::Missed });
            self.unsent.push_back(id);
            if self.scenario.hangs_up {
                self.after(self.scenario.deadline, Event::HangUp(id));
            }
        }
        let gap = self.scenario.traffic[traffic].gap(self.now, &mut self.rng);
        self.after(gap, Event::Arrival(traffic));
    }

    /// Has a worker that is free poll its next task.
    fn work(&mut self, worker: usize) {
        if self.workers[worker].busy {
            return;
        }
        let Some(task) = self.workers[worker].current.take().or_else(|| self.pick(worker)) else { return };
        let cost = self.poll(worker, task);
        self.workers[worker].busy = true;
        self.after(cost, Event::Resume(worker));
        for woken in std::mem::take(&mut *self.woken.lock()) {
            let Worker { yielded, next, queue, .. } = &mut self.workers[worker];
            if woken == task {
                yielded.push(task);
            } else if !std::mem::replace(&mut self.tasks[woken].scheduled, true) {
                queue.extend(next.replace(woken));
            }
        }
    }

    fn pick(&mut self, worker: usize) -> Option<usize> {
        if self.workers[worker].next.is_none() {
            if self.workers[worker].queue.is_empty() {
                let victim = self.workers.iter_mut().map(|worker| &mut worker.queue).max_by_key(|queue| queue.len())?;
                self.workers[worker].queue = victim.drain(..victim.len().div_ceil(2)).collect();
            }
            let Worker { queue, yielded, ticks, .. } = &mut self.workers[worker];
            *ticks += 1;
            if queue.is_empty() || *ticks % EVENT_INTERVAL == 0 {
                let heard = self.ready.drain(..).chain(yielded.drain(..).rev());
                queue.extend(heard.filter(|task| !std::mem::replace(&mut self.tasks[*task].scheduled, true)));
            }
        }
        let Worker { next, queue, .. } = &mut self.workers[worker];
        next.take().or_else(|| queue.pop_front()).inspect(|task| self.tasks[*task].scheduled = false)
    }

    /// Takes a task one step on, and returns the CPU time that this uses.
    fn poll(&mut self, worker: usize, id: usize) -> f64 {
        let admission = match std::mem::take(&mut self.tasks[id].stage) {
            Stage::Unsent | Stage::Over => return 0.0,
            Stage::Unread => {
                let traffic = &self.scenario.traffic[self.calls[id].traffic];
                let call = self.sentinel.call(&traffic.route).inbound();
                let call = if let Some(origin) = (traffic.origin)(&mut self.rng) { call.origin(origin) } else { call };
                (if traffic.prioritized { call.prioritized() } else { call }).admit()
            }
            _ if self.tasks[id].cancelled => return self.end(id, Answer::Missed),
            Stage::Waiting(waiting) => Admission::Waiting(waiting),
            Stage::Running(entry) if self.tasks[id].blocked => {
                self.tasks[id].stage = Stage::Running(entry);
                return POLL_COST;
            }
            Stage::Running(entry) => return self.step(worker, id, entry),
        };
        self.enter(worker, id, admission)
    }

    fn enter(&mut self, worker: usize, id: usize, admission: Admission) -> f64 {
        let waker = Waker::from(Arc::new(Alarm(id, self.woken.clone())));
        let mut entry = match admission {
            Admission::Admitted(entry) => entry,
            Admission::Blocked(_) => return self.end(id, Answer::Refused),
            Admission::Waiting(mut waiting) => match waiting.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(Ok(entry)) => entry,
                Poll::Ready(Err(_)) => return self.end(id, Answer::Refused),
                Poll::Pending => {
                    self.tasks[id].stage = Stage::Waiting(waiting);
                    return POLL_COST;
                }
            },
        };
        self.entered += 1;
        entry.set_outcome(Outcome::Cancelled);
        self.step(worker, id, entry)
    }

    fn step(&mut self, worker: usize, id: usize, mut entry: Entry) -> f64 {
        let mut cost = POLL_COST;
        self.tasks[id].blocked = !matches!(self.tasks[id].work.front(), Some(Work::Compute(_) | Work::Guarded));
        match self.tasks[id].work.pop_front() {
            Some(Work::Query(time)) if self.tasks[id].has_connection || self.scenario.connections > 0 => {
                self.scenario.connections -= usize::from(!std::mem::replace(&mut self.tasks[id].has_connection, true));
                self.after(time, Event::Timer(id));
            }
            Some(query @ Work::Query(_)) => {
                self.tasks[id].work.push_front(query);
                self.pool_queue.push_back(id);
            }
            Some(Work::Await(time)) => {
                self.release_connection(id);
                self.after(time, Event::Timer(id));
            }
            Some(Work::Compute(time)) => {
                self.release_connection(id);
                (self.workers[worker].current, cost) = (Some(id), time);
            }
            Some(Work::Backend(time)) => {
                self.scenario.backend.call(self.now, id, time);
                self.watch_backend();
            }
            Some(Work::Guarded) => {
                let admission = entry.in_scope(|| self.sentinel.call("query").admit());
                self.tasks[id].outer = Some(entry);
                return self.enter(worker, id, admission);
            }
            None => {
                entry.set_outcome(Outcome::Success);
                let latency = self.now - self.calls[id].at;
                return self
                    .end(id, if latency <= self.scenario.deadline { Answer::Served(latency) } else { Answer::Missed });
            }
        }
        // The entry sees the time that the step takes, which for the other workers has yet to pass.
        let now = self.clock.now();
        entry.in_scope(|| self.clock.advance(Duration::from_secs_f64(cost / 1000.0)));
        self.clock.set(now);
        self.tasks[id].stage = Stage::Running(entry);
        cost
    }

    fn release_connection(&mut self, id: usize) {
        if !std::mem::take(&mut self.tasks[id].has_connection) {
            return;
        }
        match std::iter::from_fn(|| self.pool_queue.pop_front())
            .find(|id| !matches!(self.tasks[*id].stage, Stage::Over))
        {
            Some(next) => {
                (self.tasks[next].has_connection, self.tasks[next].blocked) = (true, false);
                self.woken.lock().push(next);
            }
            None => self.scenario.connections += 1,
        }
    }

    fn end(&mut self, id: usize, answer: Answer) -> f64 {
        self.release_connection(id);
        if let Some(mut outer) = self.tasks[id].outer.take().filter(|_| answer != Answer::Missed) {
            outer.set_outcome(Outcome::Success);
        }
        self.calls[id].answer = answer;
        self.scenario.streams += 1;
        2.0 * IO_COST
    }
}

//! The calls that wait for a place under a concurrency limit, first come first served.
//!
//! A call that ends frees its place, and calls the first in line to take it. New calls cannot, since they join the line.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    time::Duration,
};

use futures::future;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::meter::{Answer, Meter, accept};
use crate::{
    base::{Clock, Key, KeyMap, MILLISECOND, Nanos, Refusal, nanos},
    chain::{Charge, CheckContext},
    limit::Ask,
};

/// The first in line also looks this often, for a place that a reload or another replica has freed.
const POLL: Nanos = 50 * MILLISECOND;

pub(crate) struct Queue {
    max_wait: Nanos,
    clock: Clock,
    lines: Arc<Lines>,
}

#[derive(Default)]
struct Lines {
    by_key: Mutex<KeyMap<Line>>,
    arrivals: AtomicU64,
}

/// By the number of their arrival.
type Line = BTreeMap<u64, Waiter>;

#[derive(Default)]
struct Waiter {
    is_called: bool,
    waker: Option<Waker>,
}

/// A place in a line. Dropping it leaves the line.
struct Ticket {
    lines: Arc<Lines>,
    key: Key,
    number: u64,
}

impl Queue {
    pub(super) fn new(max_wait: Duration, clock: &Clock) -> Arc<Self> {
        Arc::new(Self { max_wait: nanos(max_wait), clock: clock.clone(), lines: Arc::default() })
    }

    /// This queue, with the calls that are waiting in `old`.
    pub(super) fn behind(&self, old: &Self) -> Arc<Self> {
        Arc::new(Self { max_wait: self.max_wait, clock: self.clock.clone(), lines: old.lines.clone() })
    }

    /// The call's turn is fixed now. If it is in an earlier queue, it asks only once it is through that.
    pub(super) fn take(
        self: &Arc<Self>,
        meter: &Meter,
        cx: &mut CheckContext<'_>,
        ask: Ask,
        key: Key,
        text: &str,
    ) -> Result<(), Refusal> {
        let Some(ask) = cx.owed(ask, key) else { return Ok(()) };
        let first = match (!cx.is_queued).then(|| self.first_answer(meter, ask, key, text)) {
            Some(Answer::Now(answer)) if answer.is_ok() || !ask.can_wait => return accept(cx, &ask, key, answer),
            first => first,
        };
        // Calls that ask the token service do so side by side, and one that is then refused keeps its turn.
        let number = self.lines.arrivals.fetch_add(1, Relaxed);
        let ticket = matches!(first, Some(Answer::Now(_))).then(|| self.lines.join(key, number));
        let (this, meter, text) = (self.clone(), meter.clone(), SmolStr::new(text));
        cx.is_queued = true;
        cx.defer(Some(Charge::new(key, &ask)), async move {
            let (since, first) = match first {
                Some(first) => (ask.now, first),
                None => (this.clock.nanos(), this.first_answer(&meter, ask, key, &text)),
            };
            let mut answer = first.wait().await;
            let ticket = answer.is_err().then(|| ticket.unwrap_or_else(|| this.lines.join(key, number)));
            while let (Err(_), Some(ticket)) = (answer, &ticket)
                && this.turn(ticket, since.saturating_add(this.max_wait)).await
            {
                answer = meter.answer(Ask { now: this.clock.nanos(), ..ask }, key, key, &text).wait().await;
            }
            answer
        });
        Ok(())
    }

    fn first_answer(&self, meter: &Meter, ask: Ask, key: Key, text: &str) -> Answer {
        let has_line = self.lines.by_key.lock().contains_key(&key);
        if has_line { Answer::Now(Err(Refusal::default())) } else { meter.answer(ask, key, key, text) }
    }

    /// Waits until there may be a place for `ticket`, and says whether that was before `deadline`.
    async fn turn(&self, ticket: &Ticket, deadline: Nanos) -> bool {
        let now = self.clock.nanos();
        let wait = deadline.saturating_sub(now).min(if ticket.is_first() { POLL } else { Nanos::MAX });
        let called = future::poll_fn(|cx| {
            ticket.with(|waiter| {
                waiter.waker = Some(cx.waker().clone());
                if std::mem::take(&mut waiter.is_called) { Poll::Ready(()) } else { Poll::Pending }
            })
        });
        // One that has been called in time has its try, however late it is polled.
        self.clock.timeout(Duration::from_nanos(wait), called).await.is_ok() && now <= deadline
            || self.clock.nanos() < deadline
    }

    /// A place of `key` is free.
    pub(super) fn call_next(&self, key: Key) {
        let waker = self.lines.by_key.lock().get_mut(&key).and_then(call_next);
        waker.into_iter().for_each(Waker::wake);
    }
}

fn call_next(line: &mut Line) -> Option<Waker> {
    let next = line.values_mut().find(|waiter| !waiter.is_called)?;
    next.is_called = true;
    next.waker.take()
}

impl Lines {
    /// The first in line is called at once, since a place may have been freed just before it came.
    fn join(self: &Arc<Self>, key: Key, number: u64) -> Ticket {
        let mut by_key = self.by_key.lock();
        let line = by_key.entry(key).or_default();
        line.insert(number, Waiter { is_called: line.is_empty(), waker: None });
        Ticket { lines: self.clone(), key, number }
    }
}

impl Ticket {
    fn is_first(&self) -> bool {
        self.lines.by_key.lock()[&self.key].keys().next() == Some(&self.number)
    }

    fn with<R>(&self, visit: impl FnOnce(&mut Waiter) -> R) -> R {
        let mut by_key = self.lines.by_key.lock();
        visit(by_key.get_mut(&self.key).and_then(|line| line.get_mut(&self.number)).expect("it is in its line"))
    }
}

/// Whoever is first then is called: there may be room for it too, and it has to start looking for some.
impl Drop for Ticket {
    fn drop(&mut self) {
        let mut by_key = self.lines.by_key.lock();
        let Some(line) = by_key.get_mut(&self.key) else { return };
        let was_first = line.keys().next() == Some(&self.number);
        line.remove(&self.number);
        let waker = match line.values().next() {
            None => by_key.remove(&self.key).and(None),
            Some(first) if was_first && !first.is_called => call_next(line),
            Some(_) => None,
        };
        drop(by_key);
        waker.into_iter().for_each(Waker::wake);
    }
}

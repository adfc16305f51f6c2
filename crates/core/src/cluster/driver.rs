//! The task that talks to the token service: it carries requests in batches, sends heartbeats, and reconnects.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::oneshot,
    future::{self, Either},
    stream::FuturesUnordered,
};
use parking_lot::Mutex;

use super::{
    ServiceError, TokenRequest, TokenService,
    counter::RemoteCounter,
    link::{Attachment, Link},
};
use crate::base::{Clock, MILLISECOND, Nanos, Sleep, nanos};

const MAX_WAIT: Duration = Duration::from_millis(900);
/// An answer is overdue after two round trips and this, which a busy machine may add to any.
const SLACK: Nanos = 250 * MILLISECOND;
/// After a stall of this process, an answer and its timeout are due together. This lets the answer be read.
const GRACE: Duration = Duration::from_millis(2);
/// An overdue answer is waited for this long, since what it says would be lost with the connection.
const GIVE_UP: Duration = Duration::from_millis(2500);
const RECONNECT: Duration = Duration::from_millis(250);
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A replica counts as live for this long after a heartbeat.
const LIFETIME: Duration = Duration::from_millis(1500);
/// The time that the last refunds and reports are given.
const SHUTDOWN: Duration = Duration::from_secs(2);
/// Together they carry 160,000 requests a second over a round trip of 25 ms. More would only wait at the service.
const BATCH: usize = 128;
const MAX_BATCHES: usize = 32;

/// How a replica treats its token service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ClusterOptions {
    timeout: Option<Duration>,
    expected_replicas: u32,
}

impl ClusterOptions {
    /// Fixes the longest that a call waits for an answer. By default that follows the round trip, up to 900 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets the size of the fleet to assume until the token service first answers. The default is 1.
    pub fn expected_replicas(mut self, replicas: u32) -> Self {
        self.expected_replicas = replicas;
        self
    }
}

/// [`Sentinel::run_token_service`](crate::Sentinel::run_token_service) was called twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this Sentinel already has a token service")]
#[non_exhaustive]
pub struct AlreadyShared;

impl Link {
    /// Returns the task that talks to `service`, until the link is closed.
    pub(crate) fn attach<S: TokenService>(
        self: Arc<Self>,
        service: S,
        options: ClusterOptions,
        clock: Clock,
    ) -> Result<impl Future<Output = ()> + Send + use<S>, AlreadyShared> {
        let (service, timeout, (_running, ended)) = (Arc::new(service), options.timeout, oneshot::channel());
        let (namer, max_wait) = (service.clone(), timeout.unwrap_or(MAX_WAIT));
        let counter = Box::new(move |rule: &str, value: Option<&str>| namer.counter(rule, value));
        let attachment = Attachment { counter, clock: clock.clone(), max_wait, ended: ended.shared() };
        self.attachment.set(attachment).map_err(|_| AlreadyShared)?;
        self.replicas.store(options.expected_replicas, Relaxed);
        let (overdue, failed, live) = Default::default();
        let driver = Driver { service, link: self, clock, timeout, overdue, failed, live, _running };
        Ok(async move { _ = future::select(pin!(driver.run()), pin!(driver.deadline())).await })
    }
}

struct Driver<S> {
    service: Arc<S>,
    link: Arc<Link>,
    clock: Clock,
    timeout: Option<Duration>,
    /// The number of answers that are.
    overdue: AtomicU32,
    /// Those of the last batch that failed, emptied. A sharded service can answer heartbeats while they are out of reach.
    failed: Mutex<Vec<TokenRequest>>,
    /// The last counts of replicas. After an outage the others have yet to report, so the highest is believed.
    live: Mutex<[u32; 3]>,
    _running: oneshot::Sender<()>,
}

/// The counters of a batch that is under way. If it is dropped unanswered, they are queued again.
struct Batch(Vec<Arc<RemoteCounter>>);

impl Drop for Batch {
    fn drop(&mut self) {
        self.0.iter().for_each(RemoteCounter::fail);
    }
}

impl<S: TokenService> Driver<S> {
    async fn run(&self) {
        let mut last_cause = String::new();
        loop {
            let next_attempt = self.clock.sleep(RECONNECT);
            let Err(error) = self.serve().await else { return };
            let cause = error.to_string();
            if self.link.go_down() || cause != last_cause {
                self.warn(&cause);
            }
            if self.link.is_closing() {
                return;
            }
            last_cause = cause;
            next_attempt.await;
        }
    }

    async fn deadline(&self) {
        future::poll_fn(|cx| {
            self.link.driver.register(cx.waker());
            if self.link.is_closing() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.clock.sleep(SHUTDOWN).await;
    }

    fn warn(&self, cause: &str) {
        let replicas = self.link.replicas();
        tracing::warn!(target: "tower_sentinel", cause, replicas, "cannot use the token service, such as Redis; cluster rules fall back");
    }

    /// Connects, and uses the connection until it fails or the link is closed.
    async fn serve(&self) -> Result<(), ServiceError> {
        self.overdue.store(0, Relaxed);
        let connection = &self.in_time(self.max_wait(), &[], self.service.connect()).await??;
        let failed = self.failed.lock().clone();
        if !failed.is_empty() {
            self.in_time(self.timeout(), &[], self.service.acquire(connection, &failed)).await??;
            self.failed.lock().clear();
        }
        self.heartbeat(connection).await?;
        let heartbeats = async {
            loop {
                self.clock.sleep(HEARTBEAT).await;
                self.heartbeat(connection).await?;
            }
        };
        let (Either::Left((result, _)) | Either::Right((result, _))) =
            future::select(pin!(heartbeats), pin!(self.carry(connection))).await;
        result?;
        self.service.heartbeat(connection, Duration::ZERO).await.map(drop)
    }

    async fn heartbeat(&self, connection: &S::Connection) -> Result<(), ServiceError> {
        let count = async {
            let count = self.service.heartbeat(connection, LIFETIME).await?;
            let live = &mut *self.live.lock();
            *live = [count, live[0], live[1]];
            self.link.replicas.store(live[0].max(live[1]).max(live[2]), Relaxed);
            self.link.own_replicas.store(self.service.stands_for(), Relaxed);
            Ok(())
        };
        self.round_trip(&[], count).await
    }

    /// Carries the counters' requests, until the link is closed and there are none.
    async fn carry(&self, connection: &S::Connection) -> Result<(), ServiceError> {
        let (mut batches, mut timer) = (FuturesUnordered::new(), None);
        future::poll_fn(|cx| {
            self.link.driver.register(cx.waker());
            while let Poll::Ready(Some(result)) = batches.poll_next_unpin(cx) {
                result?;
            }
            self.review(&mut timer, cx);
            // What is sent to a silent service may or may not have counted, so it is kept back.
            if batches.len() < MAX_BATCHES
                && self.overdue.load(Relaxed) == 0
                && let Some((batch, requests)) = self.next_batch()
            {
                batches.extend((!requests.is_empty()).then(|| self.exchange(connection, batch, requests)));
                // The connection's own task gets a turn between batches.
                cx.waker().wake_by_ref();
            } else if batches.is_empty() && self.link.is_closing() {
                return Poll::Ready(Ok(()));
            }
            Poll::Pending
        })
        .await
    }

    /// Looks at the counters whose time has come, and sets `timer` for the next.
    fn review(&self, timer: &mut Option<(Nanos, Sleep)>, cx: &mut Context<'_>) {
        let now = if self.link.is_closing() { Nanos::MAX } else { self.clock.nanos() };
        loop {
            let mut queue = self.link.queue.lock();
            let Some(first) = queue.reviews.first_entry() else { return };
            let time = first.key().0;
            if time > now {
                timer.take_if(|(set_for, _)| *set_for != time);
                if timer.get_or_insert_with(|| (time, self.clock.sleep_until(time))).1.poll_unpin(cx).is_ready() {
                    *timer = None;
                    cx.waker().wake_by_ref();
                }
                return;
            }
            let counter = first.remove();
            drop(queue);
            counter.review();
        }
    }

    fn next_batch(&self) -> Option<(Batch, Vec<TokenRequest>)> {
        let mut queued = Vec::new();
        for waiting in &mut self.link.queue.lock().waiting {
            queued.extend(waiting.drain(..waiting.len().min(BATCH - queued.len())));
        }
        let (now, max_wait, is_empty) = (self.clock.nanos(), nanos(self.max_wait()), queued.is_empty());
        let max_queued = (max_wait / 10 * 9).saturating_sub(2 * self.link.round_trip()).max(max_wait / 2);
        let cutoff = now.saturating_sub(max_queued);
        let ask = |(since, counter): (Nanos, Arc<RemoteCounter>)| {
            counter.request(now, if since < cutoff { cutoff } else { 0 }).map(|request| (counter, request))
        };
        let (counters, requests) = queued.into_iter().filter_map(ask).unzip();
        (!is_empty).then_some((Batch(counters), requests))
    }

    async fn exchange(
        &self,
        connection: &S::Connection,
        mut batch: Batch,
        requests: Vec<TokenRequest>,
    ) -> Result<(), ServiceError> {
        let sent = self.clock.nanos();
        let grants = self.round_trip(&batch.0, self.service.acquire(connection, &requests)).await;
        let Ok(grants) = grants else {
            let emptied = |request| TokenRequest {
                heard: Default::default(),
                refunds: vec![],
                reports: vec![],
                reset: false,
                need: 0,
                spare: 0,
                ..request
            };
            *self.failed.lock() = requests.into_iter().map(emptied).collect();
            return grants.map(drop);
        };
        if grants.len() != requests.len() {
            return Err(format!("{} requests got {} grants", requests.len(), grants.len()).into());
        }
        let now = self.clock.nanos();
        batch.0.drain(..).zip(grants).for_each(|(counter, grant)| counter.receive(grant, sent, now));
        Ok(())
    }

    /// An answer that comes in time ends an outage.
    async fn round_trip<T>(
        &self,
        counters: &[Arc<RemoteCounter>],
        answer: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<T, ServiceError> {
        self.link.round_trips.fetch_add(1, Relaxed);
        let (sent, timeout) = (self.clock.nanos(), self.timeout());
        let answer = self.in_time(timeout, counters, answer).await??;
        // It rises at once and falls slowly. One long pause is no round trip.
        let (taken, usual) = (self.clock.nanos() - sent, self.link.round_trip());
        self.link
            .round_trip
            .store(taken.min(nanos(timeout.min(MAX_WAIT))).max((7 * usual + taken.min(usual)) / 8), Relaxed);
        if taken <= nanos(timeout + GRACE) && self.overdue.load(Relaxed) == 0 && self.link.go_up() {
            let replicas = self.link.replicas();
            tracing::info!(target: "tower_sentinel", replicas, "connected to the token service; limits are shared");
        }
        Ok(answer)
    }

    /// Waits for `work`. After `timeout`, calls stop waiting with it, and that includes those of `counters`.
    async fn in_time<F: Future>(
        &self,
        timeout: Duration,
        counters: &[Arc<RemoteCounter>],
        work: F,
    ) -> Result<F::Output, ServiceError> {
        let mut work = pin!(work);
        for wait in [timeout, GRACE] {
            if let Ok(output) = self.clock.timeout(wait, &mut work).await {
                return Ok(output);
            }
        }
        if self.link.go_down() {
            self.warn(&format!("no answer within {timeout:.0?}"));
        }
        counters.iter().for_each(|counter| counter.release_waiters());
        self.overdue.fetch_add(1, Relaxed);
        let output = self.clock.timeout(GIVE_UP, work).await;
        self.overdue.fetch_sub(1, Relaxed);
        self.link.driver.wake();
        Ok(output?)
    }

    fn max_wait(&self) -> Duration {
        self.timeout.unwrap_or(MAX_WAIT)
    }

    /// The first answer is given as long as a call can wait.
    fn timeout(&self) -> Duration {
        let usual = Duration::from_nanos(SLACK + 2 * self.link.round_trip());
        if self.timeout.is_none() && self.link.ever_up.load(Relaxed) { usual.min(MAX_WAIT) } else { self.max_wait() }
    }
}

impl<S> Drop for Driver<S> {
    fn drop(&mut self) {
        self.link.go_down();
        let mut queue = self.link.queue.lock();
        let _counters = std::mem::take(&mut *queue);
        queue.is_closed = true;
    }
}

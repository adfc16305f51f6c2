//! The task that talks to the token service: it carries requests, sends heartbeats, and reconnects.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::{
    ServiceError, TokenRequest, TokenService,
    counter::{Action, RemoteCounter},
    lease::MAX_LEASE,
    link::{Attachment, Link},
};
use crate::base::{Clock, nanos};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// A replica counts as live for this long after a heartbeat.
const LIFETIME: Duration = Duration::from_secs(2);
const RECONNECT: Duration = Duration::from_millis(250);
/// After a stall of this process, an answer and its timeout are due together. This lets the answer be read.
const GRACE: Duration = Duration::from_millis(2);

/// How a replica treats its token service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ClusterOptions {
    timeout: Duration,
    expected_replicas: u32,
}

impl ClusterOptions {
    /// Sets the longest that a call waits for an answer. The default is 100 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets the size of the fleet to assume until the token service first answers. The default is 1.
    pub fn expected_replicas(mut self, replicas: u32) -> Self {
        self.expected_replicas = replicas;
        self
    }
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_millis(100), expected_replicas: 1 }
    }
}

/// [`Sentinel::run_token_service`](crate::Sentinel::run_token_service) was called twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this Sentinel already has a token service")]
#[non_exhaustive]
pub struct AlreadyShared;

impl Link {
    /// Returns the task that talks to `service`, for as long as it `is_wanted`.
    pub(crate) fn attach<S: TokenService>(
        self: Arc<Self>,
        service: S,
        options: ClusterOptions,
        clock: Clock,
        is_wanted: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Result<impl Future<Output = ()> + Send + use<S>, AlreadyShared> {
        let (service, timeout) = (Arc::new(service), options.timeout);
        let namer = service.clone();
        let counter = Box::new(move |rule: &str, value: Option<&str>| namer.counter(rule, value));
        self.attachment.set(Attachment { counter, timeout }).map_err(|_| AlreadyShared)?;
        self.set_replicas(options.expected_replicas);
        let driver = Driver { service, link: self, is_wanted, clock, timeout, failed: Mutex::new(None) };
        Ok(async move { driver.run().await })
    }
}

struct Driver<S> {
    service: Arc<S>,
    link: Arc<Link>,
    is_wanted: Box<dyn Fn() -> bool + Send + Sync>,
    clock: Clock,
    timeout: Duration,
    /// The last request that failed. A sharded service can answer heartbeats while that counter is out of reach.
    failed: Mutex<Option<TokenRequest>>,
}

impl<S: TokenService> Driver<S> {
    async fn run(&self) {
        let mut last_cause = String::new();
        while (self.is_wanted)() {
            let served = async { self.serve(&self.connect().await?).await };
            let Err(error) = served.await else { return };
            let cause = error.to_string();
            if self.link.go_down() || cause != last_cause {
                let replicas = self.link.replicas();
                tracing::warn!(target: "tower_sentinel", %cause, replicas, "cannot use the token service; cluster rules fall back");
            }
            last_cause = cause;
            self.clock.sleep(RECONNECT).await;
        }
    }

    async fn connect(&self) -> Result<S::Connection, ServiceError> {
        let mut connecting = pin!(self.service.connect());
        match self.clock.timeout(self.timeout, &mut connecting).await {
            Ok(connection) => connection,
            Err(_) => {
                if self.link.go_down() {
                    tracing::warn!(target: "tower_sentinel", "still connecting to the token service; cluster rules fall back");
                }
                connecting.await
            }
        }
    }

    /// Uses `connection` until it fails, or the `Sentinel` is gone.
    async fn serve(&self, connection: &S::Connection) -> Result<(), ServiceError> {
        let live = self.round_trip(self.service.heartbeat(connection, LIFETIME)).await?;
        let failed = self.failed.lock().clone();
        if let Some(request) = failed {
            self.round_trip(self.service.acquire(connection, &request)).await?;
            *self.failed.lock() = None;
        }
        // After an outage the others have yet to report again, so for a while a lower count is not believed.
        let assumed = if self.link.is_down() { self.link.replicas() } else { 1 };
        self.link.set_replicas(live.max(assumed));
        self.link.go_up();
        tracing::info!(target: "tower_sentinel", replicas = live, "connected to the token service; limits are shared");

        let counters = stream::poll_fn(|cx| self.link.poll_next(cx).map(Some));
        let requests = counters
            .map(|counter| Ok(Attendance { counter, link: &self.link, settled: false }))
            .try_for_each_concurrent(None, |attendance| self.attend(connection, attendance).boxed());
        let heartbeats = self.heartbeats(connection, assumed);
        future::select(pin!(requests), pin!(heartbeats)).await.factor_first().0
    }

    async fn heartbeats(&self, connection: &S::Connection, assumed: u32) -> Result<(), ServiceError> {
        let believed_from = self.clock.nanos() + nanos(3 * HEARTBEAT);
        loop {
            self.clock.sleep(HEARTBEAT).await;
            if !(self.is_wanted)() {
                // The last leases end meanwhile, and are refunded.
                self.clock.sleep(2 * MAX_LEASE).await;
                return Ok(());
            }
            let live = self.round_trip(self.service.heartbeat(connection, LIFETIME)).await?;
            self.link.set_replicas(if self.clock.nanos() < believed_from { live.max(assumed) } else { live });
        }
    }

    /// Carries a counter's requests until it has none, and then sees to the end of its lease and its reserve.
    async fn attend(&self, connection: &S::Connection, mut attendance: Attendance<'_>) -> Result<(), ServiceError> {
        let counter = attendance.counter.clone();
        let (lease_end, review) = loop {
            let sent = self.clock.nanos();
            let request = match counter.next_action(sent) {
                Action::Ask(request) => request,
                Action::Rest { watch, review } => break (watch, review),
            };
            let grant = self.round_trip(self.service.acquire(connection, &request)).await.inspect_err(|_| {
                *self.failed.lock() = Some(request.emptied());
            })?;
            counter.receive(&request, &grant, sent, self.clock.nanos());
        };
        attendance.settled = true;
        drop(attendance);
        let lease = async {
            let Some(end) = lease_end else { return };
            self.clock.sleep_until(end).await;
            counter.expire(end);
        };
        let reserve = async {
            let Some(time) = review else { return };
            let _counted = self.link.reserves.clone();
            self.clock.sleep_until(time).await;
            counter.review(time);
        };
        future::join(lease, reserve).await;
        Ok(())
    }

    async fn round_trip<T>(&self, answer: impl Future<Output = Result<T, ServiceError>>) -> Result<T, ServiceError> {
        self.link.round_trips.fetch_add(1, Relaxed);
        let mut answer = pin!(answer);
        match self.clock.timeout(self.timeout, &mut answer).await {
            Ok(answer) => answer,
            Err(late) => self.clock.timeout(GRACE, answer).await.map_err(|_| late)?,
        }
    }
}

impl<S> Drop for Driver<S> {
    fn drop(&mut self) {
        self.link.go_down();
    }
}

/// A counter that the driver has taken from the queue. If the connection fails first, its calls fall back.
struct Attendance<'a> {
    counter: Arc<RemoteCounter>,
    link: &'a Link,
    settled: bool,
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.link.done();
        if !self.settled {
            self.counter.abandon();
        }
    }
}

//! The Layer and its settings.

use std::{fmt, sync::Arc, time::Duration};

use tower::{BoxError, Layer};
use tower_http::classify::ClassifyResponse;
use tower_sentinel_core::{Call, Outcome, Resource, outlier::Endpoint};

use super::{ErrorsAsFailures, Guard, HttpFailures};
use crate::classify::Classifier;

/// Protects any service or client. Its errors are boxed, and a refusal is the error
/// [`Blocked`](tower_sentinel_core::Blocked).
///
/// Calls are outbound, and have the entrance and origin of the code that makes them.
///
/// ```
/// use std::convert::Infallible;
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_sentinel_core::{Blocked, Rules, Sentinel, rules::FlowRule};
/// use tower_sentinel_layer::GuardLayer;
///
/// let sentinel = Sentinel::new();
/// sentinel.load_rules(Rules::new().with(FlowRule::qps("double", 0)))?;
///
/// let double = service_fn(async |n: u32| Ok::<_, Infallible>(n * 2));
/// let guarded = GuardLayer::new(sentinel.resource("double")).layer(double);
/// # futures::executor::block_on(async {
/// assert!(guarded.oneshot(21).await.unwrap_err().is::<Blocked>());
/// # });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct GuardLayer<D = Resource, J = ErrorsAsFailures> {
    pub(super) describe: Arc<D>,
    pub(super) judge: J,
    pub(super) timeout: Option<Duration>,
    pub(super) endpoint: Option<Endpoint>,
}

impl GuardLayer {
    /// Makes every request a call of `resource`.
    pub fn new(resource: Resource) -> Self {
        Self { describe: Arc::new(resource), judge: ErrorsAsFailures, timeout: None, endpoint: None }
    }

    /// Lets `describe` choose each request's resource, origin, arguments, count and direction.
    ///
    /// ```
    /// # use tower_sentinel_layer::GuardLayer;
    /// struct Job {
    ///     queue: &'static str,
    ///     tenant: String,
    /// }
    ///
    /// let sentinel = tower_sentinel_core::Sentinel::new();
    /// let layer = GuardLayer::from_fn(move |job: &Job| sentinel.call(job.queue).arg(&job.tenant).inbound());
    /// ```
    pub fn from_fn<Request, D: Fn(&Request) -> Call<'_>>(describe: D) -> GuardLayer<D> {
        GuardLayer { describe: Arc::new(describe), judge: ErrorsAsFailures, timeout: None, endpoint: None }
    }
}

impl<D, J> GuardLayer<D, J> {
    /// Gives up on a call after this long, not counting any queueing. That is a failure, and the error
    /// [`TimedOut`](tower_sentinel_core::TimedOut). With [`http`](Self::http), it covers the response's body too.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Makes the service one `endpoint` of several, for `tower::balance`. While that is ejected, it is not ready.
    pub fn endpoint(self, endpoint: Endpoint) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }

    /// Lets `outcome` decide which results are failures. By default all errors are.
    pub fn outcome<T, F: Fn(&Result<T, BoxError>) -> Outcome + Clone>(self, outcome: F) -> GuardLayer<D, F> {
        self.judged_by(outcome)
    }

    /// For an HTTP or gRPC client: 5xx and the gRPC codes of a server's faults are failures too, as is a body that is
    /// cut off. A response keeps its concurrency slot until its body ends.
    pub fn http(self) -> GuardLayer<D, HttpFailures> {
        self.judged_by(HttpFailures(Classifier::OUTBOUND))
    }

    /// Like [`http`](Self::http), with `classifier` deciding which responses are failures.
    pub fn http_with<C>(self, classifier: C) -> GuardLayer<D, HttpFailures>
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        let mut layer = self.http();
        layer.judge.0.set(classifier);
        layer
    }

    fn judged_by<K>(self, judge: K) -> GuardLayer<D, K> {
        GuardLayer { describe: self.describe, judge, timeout: self.timeout, endpoint: self.endpoint }
    }
}

impl<D> GuardLayer<D, HttpFailures> {
    /// Pauses a resource for as long as its response asks, but `max_pause` at most. Calls meanwhile are refused.
    ///
    /// A response asks with `Retry-After` on a 429 or 503, or with gRPC's pushback.
    pub fn obey_retry_after(mut self, max_pause: Duration) -> Self {
        self.judge.0.max_pause = Some(max_pause);
        self
    }
}

impl<S, D, J: Clone> Layer<S> for GuardLayer<D, J> {
    type Service = Guard<S, D, J>;

    fn layer(&self, inner: S) -> Self::Service {
        Guard { inner, layer: self.clone() }
    }
}

impl<D, J: Clone> Clone for GuardLayer<D, J> {
    fn clone(&self) -> Self {
        Self {
            describe: self.describe.clone(),
            judge: self.judge.clone(),
            timeout: self.timeout,
            endpoint: self.endpoint.clone(),
        }
    }
}

impl<D, J> fmt::Debug for GuardLayer<D, J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardLayer").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

//! Middleware for reqwest's client.

use std::{fmt, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use http::Extensions;
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Error, Middleware, Next};
use tower_http::classify::ClassifyResponse;
use tower_sentinel_core::{Call, Outcome, Resource, Sentinel, adapter::outcome_of_error};

use crate::{
    BaseUrls, ResponseBody,
    classify::Classifier,
    open_call::OpenCall,
    running::{FINISHED, Running},
    upload::Upload,
};

type Describe = dyn Fn(&Request) -> Call<'_> + Send + Sync;

/// Protects the requests of a `reqwest_middleware` client.
///
/// A refusal is `Error::Middleware` holding a [`Blocked`](tower_sentinel_core::Blocked). Errors, 5xx and a body that is
/// cut off are failures, and a response keeps its concurrency slot until its body ends.
///
/// ```
/// use tower_sentinel_layer::ReqwestGuard;
///
/// let sentinel = tower_sentinel_core::Sentinel::new();
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(ReqwestGuard::new(sentinel.resource("payments")))
///     .build();
/// ```
#[derive(Clone)]
#[must_use]
pub struct ReqwestGuard {
    describe: Arc<Describe>,
    classifier: Classifier,
    timeout: Option<Duration>,
    base_urls: Option<BaseUrls>,
}

impl ReqwestGuard {
    /// Makes every request a call of `resource`.
    pub fn new(resource: Resource) -> Self {
        Self::from_fn(move |_| resource.call())
    }

    /// Makes each server its own resource, named as in its URL: `api.example.com`, or `localhost:8080`.
    pub fn per_host(sentinel: Sentinel) -> Self {
        Self::from_fn(move |request| sentinel.call(host(request)))
    }

    /// Like [`per_host`](Self::per_host), with `prefix` before each name, so that a pattern can match all hosts and
    /// nothing else.
    pub fn per_host_with_prefix(sentinel: Sentinel, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        Self::from_fn(move |request| sentinel.call(&[&prefix, host(request)].concat()))
    }

    /// Lets `describe` choose each request's resource, origin, arguments and count.
    pub fn from_fn(describe: impl Fn(&Request) -> Call<'_> + Send + Sync + 'static) -> Self {
        Self { describe: Arc::new(describe), classifier: Classifier::OUTBOUND, timeout: None, base_urls: None }
    }

    /// Lets `classifier` decide which responses are failures.
    pub fn classifier<C>(mut self, classifier: C) -> Self
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        self.classifier.set(classifier);
        self
    }

    /// Gives up if the response, body included, takes longer than this. That is a failure.
    ///
    /// Before the head, the error is an `Error::Middleware` holding a [`TimedOut`](tower_sentinel_core::TimedOut). In the
    /// body, it is reqwest's own, for which `is_timeout` holds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Pauses a resource for as long as a 429 or 503 asks with `Retry-After`, but `max_pause` at most. Calls meanwhile
    /// are refused.
    pub fn obey_retry_after(mut self, max_pause: Duration) -> Self {
        self.classifier.max_pause = Some(max_pause);
        self
    }

    /// Sends every request to one of `urls`. Of the request's own URL, only the path and the query are kept.
    pub fn base_urls(self, urls: BaseUrls) -> Self {
        Self { base_urls: Some(urls), ..self }
    }
}

/// The server's name and port, without any password.
fn host(request: &Request) -> &str {
    let authority = request.url().authority();
    authority.rsplit_once('@').map_or(authority, |(_, host)| host)
}

#[async_trait::async_trait]
impl Middleware for ReqwestGuard {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let mut entry = (self.describe)(&request).enter().await.map_err(Error::middleware)?;
        if let Some(urls) = &self.base_urls {
            *request.url_mut() = urls.choose(&mut entry, request.url()).map_err(Error::middleware)?;
        }
        let stream = request.body_mut().as_mut().filter(|body| body.as_bytes().is_none());
        let mut running = Running::new(entry, self.timeout, stream.and_then(|body| Upload::watch(body, Body::wrap)));
        let mut sending = pin!(Some(running.in_scope(|| next.run(request, extensions))));
        let sent = poll_fn(|cx| match running.poll(cx, |cx| sending.as_mut().as_pin_mut().expect(FINISHED).poll(cx)) {
            Poll::Pending => running.poll_deadline(cx, || sending.set(None)).map(|(timed_out, _)| Err(timed_out)),
            sent => sent.map(Ok),
        });
        let response = sent.await.map_err(Error::middleware)?.inspect_err(|error| {
            let outcome =
                if let Error::Middleware(error) = error { outcome_of_error(&**error) } else { Outcome::Failure };
            running.finish().set_outcome(outcome);
        })?;

        // A response loses its URL on the way through `http`'s type, unless an extension carries it.
        let mut with_url = http::Response::builder().url(response.url().clone());
        let mut response = http::Response::<Body>::from(response);
        response.extensions_mut().extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
        Ok(match OpenCall::new(&mut running, &mut response, &self.classifier) {
            None => response.into(),
            call => response.map(|body| Body::wrap(ResponseBody::new(body, call))).into(),
        })
    }
}

impl fmt::Debug for ReqwestGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestGuard").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

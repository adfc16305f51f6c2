//! Middleware for reqwest's client.

use std::{fmt, sync::Arc, time::Duration};

use http::Extensions;
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Error, Middleware, Next};
use tower_http::classify::ClassifyResponse;
use tower_sentinel_core::{Call, Outcome, Resource, Sentinel, adapter::outcome_of_error};

use crate::{ResponseBody, body::OpenCall, classify::Classifier};

type Describe = dyn Fn(&Request) -> Call<'_> + Send + Sync;

/// Protects the requests of a `reqwest_middleware` client.
///
/// A refusal is `Error::Middleware` holding a [`Blocked`](tower_sentinel_core::Blocked). Errors and 5xx are failures,
/// and a response keeps its concurrency slot until its body ends.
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
}

impl ReqwestGuard {
    /// Makes every request a call of `resource`.
    pub fn new(resource: Resource) -> Self {
        Self::from_fn(move |_| resource.call())
    }

    /// Makes each server its own resource, named as in its URL: `api.example.com`, or `localhost:8080`.
    pub fn per_host(sentinel: Sentinel) -> Self {
        Self::from_fn(move |request| {
            let authority = request.url().authority();
            sentinel.call(authority.rsplit_once('@').map_or(authority, |(_, host)| host))
        })
    }

    /// Lets `describe` choose each request's resource, origin, arguments and count.
    pub fn from_fn(describe: impl Fn(&Request) -> Call<'_> + Send + Sync + 'static) -> Self {
        Self { describe: Arc::new(describe), classifier: Classifier::DEFAULT, timeout: None }
    }

    /// Lets `classifier` decide which responses are failures.
    pub fn classifier<C>(self, classifier: C) -> Self
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        Self { classifier: Classifier::new(classifier), ..self }
    }

    /// Gives up if the response's head takes longer than this. That is a failure, and an `Error::Middleware` holding a
    /// [`TimedOut`](tower_sentinel_core::TimedOut).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

#[async_trait::async_trait]
impl Middleware for ReqwestGuard {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response, Error> {
        let mut entry = (self.describe)(&request).enter().await.map_err(Error::middleware)?;
        entry.set_outcome(Outcome::Cancelled);
        let sending = entry.context().scope(next.run(request, extensions));
        let result = match self.timeout {
            Some(timeout) => entry.clock().timeout(timeout, sending).await.map_err(Error::middleware).flatten(),
            None => sending.await,
        };
        let response = result.inspect_err(|error| {
            entry.set_outcome(if let Error::Middleware(error) = error {
                outcome_of_error(&**error)
            } else {
                Outcome::Failure
            });
        })?;

        // A response loses its URL on the way through `http`'s type, unless an extension carries it.
        let mut with_url = http::Response::builder().url(response.url().clone());
        let mut response = http::Response::<Body>::from(response);
        response.extensions_mut().extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
        Ok(match OpenCall::new(entry, &mut response, &self.classifier) {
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

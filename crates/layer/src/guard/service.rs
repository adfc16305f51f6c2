//! The service that the Layer makes, and its future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::FutureExt;
use pin_project_lite::pin_project;
use tower::{BoxError, Service};
use tower_sentinel_core::{Admission, Blocked, Resource, Waiting};

use super::{Describe, ErrorsAsFailures, GuardLayer, Judge};
use crate::running::{FINISHED, Running, take_ready};

/// A service behind a [`GuardLayer`]. It must be `Clone`, so that a paced call can take it along to its turn.
pub struct Guard<S, D = Resource, J = ErrorsAsFailures> {
    inner: S,
    layer: GuardLayer<D, J>,
}

impl<S, D, J> Guard<S, D, J> {
    pub(super) fn new(inner: S, layer: GuardLayer<D, J>) -> Self {
        Self { inner, layer }
    }
}

impl<S, D, J, Request> Service<Request> for Guard<S, D, J>
where
    S: Service<Request, Error: Into<BoxError>> + Clone,
    D: Describe<Request>,
    J: Judge<S::Response> + Clone,
{
    type Response = J::Response;
    type Error = BoxError;
    type Future = GuardFuture<S, Request, J>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (admission, timeout) = (self.layer.describe.describe(&request).admit(), self.layer.timeout);
        let state = match admission {
            Admission::Admitted(entry) => {
                State::Running { running: Running::start(entry, timeout, || self.inner.call(request)) }
            }
            Admission::Blocked(blocked) => State::Refused { blocked: Some(blocked) },
            Admission::Waiting(waiting) => {
                State::Queued { waiting, call: Some(Box::new((take_ready(&mut self.inner), request))), timeout }
            }
        };
        GuardFuture { state, judge: self.layer.judge.clone() }
    }
}

pin_project! {
    /// The future of [`Guard`]. Dropping it cancels the call.
    #[must_use = "futures do nothing unless polled"]
    pub struct GuardFuture<S, Request, J = ErrorsAsFailures>
    where
        S: Service<Request>,
    {
        #[pin]
        state: State<S, Request>,
        judge: J,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S, Request>
    where
        S: Service<Request>,
    {
        Running { #[pin] running: Running<S::Future> },
        Queued { waiting: Waiting, call: Option<Box<(S, Request)>>, timeout: Option<Duration> },
        Refused { blocked: Option<Blocked> },
    }
}

impl<S, Request, J> Future for GuardFuture<S, Request, J>
where
    S: Service<Request, Error: Into<BoxError>>,
    J: Judge<S::Response>,
{
    type Output = Result<J::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.state.as_mut().project() {
                Projected::Running { running } => {
                    let (result, entry) = ready!(running.poll(cx))?;
                    return Poll::Ready(this.judge.judge(result.map_err(Into::into), entry));
                }
                Projected::Queued { waiting, call, timeout } => {
                    let entry = ready!(waiting.poll_unpin(cx))?;
                    let (mut service, request) = *call.take().expect(FINISHED);
                    let running = Running::start(entry, *timeout, || service.call(request));
                    this.state.set(State::Running { running });
                }
                Projected::Refused { blocked } => return Poll::Ready(Err(blocked.take().expect(FINISHED).into())),
            }
        }
    }
}

impl<S: Clone, D, J: Clone> Clone for Guard<S, D, J> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, D, J> fmt::Debug for Guard<S, D, J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<S: Service<Request>, Request, J> fmt::Debug for GuardFuture<S, Request, J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardFuture").finish_non_exhaustive()
    }
}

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
use tower_sentinel_core::{Admission, Blocked, Entry, Resource, Waiting, outlier::Endpoint};

use super::{
    Describe, ErrorsAsFailures, GuardLayer, Judge,
    policy::sealed::{Answered, Watched},
};
use crate::running::{FINISHED, Running, take_ready};

/// A service behind a [`GuardLayer`]. It must be `Clone`, so that a paced call can take it along to its turn.
pub struct Guard<S, D = Resource, J = ErrorsAsFailures> {
    pub(super) inner: S,
    pub(super) layer: GuardLayer<D, J>,
}

impl<S> Guard<S> {
    /// Makes every request to `inner` a call of `resource`, with the default settings of [`GuardLayer`].
    pub fn new(inner: S, resource: Resource) -> Self {
        Self { inner, layer: GuardLayer::new(resource) }
    }
}

impl<S, D, J> Guard<S, D, J> {
    inner_service_accessors!();
}

impl<S, D, J, Request> Service<Request> for Guard<S, D, J>
where
    S: Service<Request, Error: Into<BoxError>> + Clone,
    D: Describe<Request>,
    J: Judge<S::Response, Request> + Clone,
{
    type Response = J::Response;
    type Error = BoxError;
    type Future = GuardFuture<S, Request, J>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Some(endpoint) = &mut self.layer.endpoint {
            ready!(endpoint.poll_ready(cx));
        }
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let (admission, timeout) = (self.layer.describe.describe(&request).admit(), self.layer.timeout);
        let mut running = Running::default();
        let state = match admission {
            Admission::Admitted(entry) => {
                running = start(entry, timeout, self.layer.endpoint.as_ref(), self.layer.judge.watch(&mut request));
                State::Running { future: running.in_scope(|| self.inner.call(request)) }
            }
            Admission::Blocked(blocked) => State::Refused { blocked: Some(blocked) },
            Admission::Waiting(waiting) => {
                let call = Box::new((take_ready(&mut self.inner), request, self.layer.endpoint.clone()));
                State::Queued { waiting, call: Some(call), timeout }
            }
        };
        GuardFuture { state, running, judge: self.layer.judge.clone() }
    }
}

#[inline]
fn start(
    mut entry: Entry,
    timeout: Option<Duration>,
    endpoint: Option<&Endpoint>,
    Watched(upload): Watched,
) -> Running {
    endpoint.inspect(|endpoint| endpoint.serve(&mut entry));
    Running::new(entry, timeout, upload)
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
        running: Running,
        judge: J,
    }

    impl<S, Request, J> PinnedDrop for GuardFuture<S, Request, J>
    where
        S: Service<Request>,
    {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            this.running.cancel(|| this.state.set(State::Over));
        }
    }
}

pin_project! {
    #[project = Projected]
    enum State<S, Request>
    where
        S: Service<Request>,
    {
        Running { #[pin] future: S::Future },
        Queued { waiting: Waiting, call: Option<Box<(S, Request, Option<Endpoint>)>>, timeout: Option<Duration> },
        Refused { blocked: Option<Blocked> },
        Over,
    }
}

impl<S, Request, J> Future for GuardFuture<S, Request, J>
where
    S: Service<Request, Error: Into<BoxError>>,
    J: Judge<S::Response, Request>,
{
    type Output = Result<J::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.state.as_mut().project() {
                Projected::Running { future } => {
                    let Poll::Ready(result) = this.running.poll(cx, |cx| future.poll(cx)) else {
                        let (timed_out, _) = ready!(this.running.poll_deadline(cx, || this.state.set(State::Over)));
                        return Poll::Ready(Err(timed_out.into()));
                    };
                    return Poll::Ready(this.judge.judge(result.map_err(Into::into), Answered(this.running)));
                }
                Projected::Queued { waiting, call, timeout } => {
                    let entry = ready!(waiting.poll_unpin(cx))?;
                    let (mut service, mut request, endpoint) = *call.take().expect(FINISHED);
                    *this.running = start(entry, *timeout, endpoint.as_ref(), this.judge.watch(&mut request));
                    this.state.set(State::Running { future: this.running.in_scope(|| service.call(request)) });
                }
                Projected::Over => panic!("{FINISHED}"),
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

//! A request on its way: queued, running, or answered by the Layer.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, request::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::Service;
use tower_sentinel_core::{Blocked, Entry, Quota, Waiting};

use super::{
    Framework, Plain, Respond,
    admit::{Notes, Shared},
    answer::{Answer, Fault, report_quota},
};
use crate::{
    ResponseBody,
    body::Hold,
    classify::Classifier,
    grpc,
    running::{FINISHED, Running},
};

pin_project! {
    /// The future of [`HttpService`](crate::HttpService). Dropping it cancels the call.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B, F = Plain>
    where
        S: Service<Request<B>>,
        F: Framework,
    {
        #[pin]
        state: State<S, B, F>,
        extras: Option<Box<Extras<F>>>,
    }
}

pin_project! {
    #[project = Projected]
    pub(super) enum State<S, B, F>
    where
        S: Service<Request<B>>,
        F: Framework,
    {
        Running { #[pin] running: Running<S::Future> },
        Unchecked { #[pin] future: S::Future },
        Queued { queued: Option<Box<Queued<S, B, F>>> },
        Answered { response: Option<Response<F::Answer>> },
        Answering { future: BoxFuture<'static, Response<F::Answer>> },
    }
}

pub(super) struct Queued<S, B, F: Framework> {
    pub(super) waiting: Waiting,
    pub(super) service: S,
    pub(super) request: Request<B>,
    pub(super) shared: Arc<Shared<F>>,
}

/// What a request needs only under some settings, kept apart so that the rest stay small.
pub(super) struct Extras<F: Framework> {
    shared: Arc<Shared<F>>,
    notes: Notes,
    /// The content type in which to tell a gRPC caller of a timeout.
    grpc: Option<HeaderValue>,
}

impl<F: Framework> Extras<F> {
    #[inline]
    pub(super) fn new(shared: &Arc<Shared<F>>, head: &Parts, notes: Notes) -> Option<Box<Self>> {
        let settings = &shared.settings;
        let is_usual = settings.timeout.is_none() && settings.classifier.is_default();
        (!is_usual || notes.lesson.is_some() || notes.quota.is_some())
            .then(|| Box::new(Self { shared: shared.clone(), notes, grpc: grpc::content_type(&head.headers).cloned() }))
    }

    fn quota(&self) -> Option<&Quota> {
        self.notes.quota.as_ref()
    }
}

impl<S: Service<Request<B>>, B, F: Framework> ResponseFuture<S, B, F> {
    #[inline]
    pub(super) fn new(state: State<S, B, F>, extras: Option<Box<Extras<F>>>) -> Self {
        Self { state, extras }
    }
}

impl<S: Service<Request<B>>, B, F: Framework> State<S, B, F> {
    #[inline]
    pub(super) fn start(shared: &Shared<F>, service: &mut S, request: Request<B>, entry: Entry) -> Self {
        Self::Running { running: Running::start(entry, shared.settings.timeout, || service.call(request)) }
    }

    #[inline]
    pub(super) fn refuse(shared: &Shared<F>, head: Parts, blocked: Blocked) -> Self {
        match shared.handlers.answer(&shared.handler_route(&head), head, blocked) {
            Answer::Now(response) => Self::Answered { response: Some(response) },
            Answer::Later(future) => Self::Answering { future },
        }
    }
}

impl<S, F, ReqBody, ResBody> Future for ResponseFuture<S, ReqBody, F>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    F: Respond<ResBody>,
    ResBody: Body,
{
    type Output = Result<Response<F::Body>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut state, extras) = (this.state, this.extras.as_deref());
        let mut response = loop {
            break match state.as_mut().project() {
                Projected::Running { running } => match ready!(running.poll(cx)) {
                    Ok((result, mut entry)) => finish(result.inspect_err(|_| entry.fail())?, entry, extras),
                    Err(_) => Fault::TimedOut.answer(extras.and_then(|extras| extras.grpc.clone())).map(F::answer),
                },
                Projected::Unchecked { future } => ready!(future.poll(cx))?.map(F::finished),
                Projected::Answered { response } => response.take().expect(FINISHED).map(F::answer),
                Projected::Answering { future } => ready!(future.poll_unpin(cx)).map(F::answer),
                Projected::Queued { queued } => {
                    let admission = ready!(queued.as_mut().expect(FINISHED).waiting.poll_unpin(cx));
                    let Queued { mut service, request, shared, .. } = *queued.take().expect(FINISHED);
                    state.set(match admission {
                        Ok(entry) => State::start(&shared, &mut service, request, entry),
                        Err(blocked) => State::refuse(&shared, request.into_parts().0, blocked),
                    });
                    continue;
                }
            };
        };
        if let Some(quota) = extras.and_then(Extras::quota) {
            report_quota(quota, response.headers_mut());
        }
        Poll::Ready(Ok(response))
    }
}

/// Ends the call, or hands it to a body that streams.
#[inline]
fn finish<B: Body, F: Respond<B>>(
    mut response: Response<B>,
    entry: Entry,
    extras: Option<&Extras<F>>,
) -> Response<F::Body> {
    if let Some(Extras { shared, notes: Notes { lesson: Some(lesson), .. }, .. }) = extras {
        shared.learn(lesson, &response);
    }
    let classifier = extras.map_or(&Classifier::DEFAULT, |extras| &extras.shared.settings.classifier);
    match Hold::new(entry, &mut response, classifier) {
        None => response.map(F::finished),
        hold => response.map(|body| F::streaming(ResponseBody::new(body, hold))),
    }
}

impl<S: Service<Request<B>>, B, F: Framework> fmt::Debug for ResponseFuture<S, B, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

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
use tower_sentinel_core::{Blocked, Entry, Outcome, Sleep, Waiting};

use super::{
    Framework, Plain, Respond,
    admit::{Lesson, Shared},
    answer::{Answer, Fault},
};
use crate::{ResponseBody, body::Hold, classify::Classifier, grpc};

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
    }
}

pin_project! {
    #[project = Projected]
    pub(super) enum State<S, B, F>
    where
        S: Service<Request<B>>,
        F: Framework,
    {
        Running { #[pin] running: Running<S::Future, F> },
        Queued { queued: Option<Box<Queued<S, B, F>>> },
        Answered { response: Option<Response<F::Answer>> },
        Answering { future: BoxFuture<'static, Response<F::Answer>> },
    }
}

pub(super) struct Queued<S, B, F: Framework> {
    pub(super) waiting: Waiting,
    pub(super) service: S,
    pub(super) request: Request<B>,
    pub(super) lesson: Option<Lesson>,
    pub(super) shared: Arc<Shared<F>>,
}

pin_project! {
    pub(super) struct Running<T, F>
    where
        F: Framework,
    {
        #[pin]
        future: Option<T>,
        // An excluded request has none.
        entry: Option<Entry>,
        classifier: Classifier,
        extras: Option<Box<Extras<F>>>,
    }

    impl<T, F> PinnedDrop for Running<T, F>
    where
        F: Framework,
    {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(entry) = this.entry {
                entry.in_scope(|| this.future.set(None));
            }
        }
    }
}

/// What few requests need, kept apart so that the rest stay small.
struct Extras<F: Framework> {
    /// With the content type in which to answer a gRPC request.
    deadline: Option<(Sleep, Option<HeaderValue>)>,
    lesson: Option<(Lesson, Arc<Shared<F>>)>,
}

impl<S: Service<Request<B>>, B, F: Framework> ResponseFuture<S, B, F> {
    #[inline]
    pub(super) fn new(state: State<S, B, F>) -> Self {
        Self { state }
    }
}

impl<S: Service<Request<B>>, B, F: Framework> State<S, B, F> {
    #[inline]
    pub(super) fn start(
        shared: &Arc<Shared<F>>,
        service: &mut S,
        request: Request<B>,
        mut entry: Entry,
        lesson: Option<Lesson>,
    ) -> Self {
        let settings = &shared.settings;
        let extras = (lesson.is_some() || settings.timeout.is_some()).then(|| {
            let deadline = |timeout| (entry.clock().sleep(timeout), grpc::content_type(request.headers()).cloned());
            let lesson = lesson.map(|lesson| (lesson, shared.clone()));
            Box::new(Extras { deadline: settings.timeout.map(deadline), lesson })
        });
        entry.set_outcome(Outcome::Cancelled);
        let future = Some(entry.in_scope(|| service.call(request)));
        Self::Running {
            running: Running { future, entry: Some(entry), classifier: settings.classifier.clone(), extras },
        }
    }

    pub(super) fn pass(future: S::Future) -> Self {
        let running = Running { future: Some(future), entry: None, classifier: Classifier::default(), extras: None };
        Self::Running { running }
    }

    pub(super) fn queue(queued: Queued<S, B, F>) -> Self {
        Self::Queued { queued: Some(Box::new(queued)) }
    }

    #[inline]
    pub(super) fn refuse(shared: &Shared<F>, head: Parts, blocked: Blocked) -> Self {
        shared.handlers.answer(&shared.handler_route(&head), head, blocked).into()
    }
}

impl<S: Service<Request<B>>, B, F: Framework> From<Answer<F::Answer>> for State<S, B, F> {
    #[inline]
    fn from(answer: Answer<F::Answer>) -> Self {
        match answer {
            Answer::Now(response) => Self::Answered { response: Some(response) },
            Answer::Later(future) => Self::Answering { future },
        }
    }
}

const FINISHED: &str = "polled after it finished";

impl<S, F, ReqBody, ResBody> Future for ResponseFuture<S, ReqBody, F>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    F: Respond<ResBody>,
    ResBody: Body,
{
    type Output = Result<Response<F::Body>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            let answer = match state.as_mut().project() {
                Projected::Running { running } => return running.poll(cx),
                Projected::Answered { response } => response.take().expect(FINISHED),
                Projected::Answering { future } => ready!(future.poll_unpin(cx)),
                Projected::Queued { queued } => {
                    let admission = ready!(queued.as_mut().expect(FINISHED).waiting.poll_unpin(cx));
                    let Queued { mut service, request, lesson, shared, .. } = *queued.take().expect(FINISHED);
                    state.set(match admission {
                        Ok(entry) => State::start(&shared, &mut service, request, entry, lesson),
                        Err(blocked) => State::refuse(&shared, request.into_parts().0, blocked),
                    });
                    continue;
                }
            };
            return Poll::Ready(Ok(answer.map(F::answer)));
        }
    }
}

impl<T, F, B, E> Future for Running<T, F>
where
    T: Future<Output = Result<Response<B>, E>>,
    F: Respond<B>,
    B: Body,
{
    type Output = Result<Response<F::Body>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let future = this.future.as_mut().as_pin_mut().expect(FINISHED);
        let Some(entry) = this.entry else { return future.poll(cx).map_ok(|response| response.map(F::finished)) };

        let Poll::Ready(result) = entry.in_scope(|| future.poll(cx)) else {
            let Some((sleep, grpc)) = this.extras.as_mut().and_then(|extras| extras.deadline.as_mut()) else {
                return Poll::Pending;
            };
            ready!(sleep.poll_unpin(cx));
            // The work must stop before its slot is free.
            entry.in_scope(|| this.future.set(None));
            entry.fail();
            *this.entry = None;
            return Poll::Ready(Ok(Fault::TimedOut.answer(grpc.take()).map(F::answer)));
        };

        let mut entry = this.entry.take().expect(FINISHED);
        let mut response = result.inspect_err(|_| entry.fail())?;
        if let Some((lesson, shared)) = this.extras.as_ref().and_then(|extras| extras.lesson.as_ref()) {
            shared.learn(lesson, &response);
        }
        Poll::Ready(Ok(match Hold::new(entry, &mut response, this.classifier) {
            None => response.map(F::finished),
            hold => response.map(|body| F::streaming(ResponseBody::new(body, hold))),
        }))
    }
}

impl<S: Service<Request<B>>, B, F: Framework> fmt::Debug for ResponseFuture<S, B, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

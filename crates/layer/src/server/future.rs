//! A request on its way: queued, running, or answered by the Layer.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, request::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::Service;
use tower_sentinel_core::{Blocked, Entry, Waiting, adapter::Receipt};

use super::{
    Framework, Plain, Respond,
    admit::{Notes, Shared},
    answer::{Answer, in_protocol},
    striped_arc::StripedArc,
};
use crate::{
    ResponseBody,
    classify::{Classifier, Judged, outcome_of_service_error},
    grpc,
    open_call::OpenCall,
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
        pub(super) state: State<S, B, F>,
        pub(super) running: Running,
        pub(super) extras: Option<Box<Extras<F>>>,
    }

    impl<S, B, F> PinnedDrop for ResponseFuture<S, B, F>
    where
        S: Service<Request<B>>,
        F: Framework,
    {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            this.running.cancel(|| this.state.set(State::Over));
        }
    }
}

pin_project! {
    #[project = Projected]
    pub(super) enum State<S, B, F>
    where
        S: Service<Request<B>>,
        F: Framework,
    {
        Running { #[pin] future: S::Future },
        Unchecked { #[pin] future: S::Future },
        Queued { queued: Option<Box<Queued<S, B, F>>> },
        Answered { response: Option<Response<F::Answer>> },
        Answering { future: BoxFuture<'static, Response<F::Answer>> },
        Over,
    }
}

pub(super) struct Queued<S, B, F: Framework> {
    pub(super) waiting: Waiting,
    pub(super) service: S,
    pub(super) head: Parts,
    pub(super) body: B,
    pub(super) shared: StripedArc<Shared<F>>,
    pub(super) is_inner: bool,
}

/// What a request needs only under some settings, kept apart so that the rest stay small.
pub(super) struct Extras<F: Framework> {
    shared: StripedArc<Shared<F>>,
    notes: Notes,
    receipt: Receipt,
    /// The content type in which to tell a gRPC caller of a timeout.
    grpc: Option<HeaderValue>,
}

impl<F: Framework> Extras<F> {
    #[inline]
    pub(super) fn new(shared: &StripedArc<Shared<F>>, head: &Parts, notes: Notes) -> Option<Box<Self>> {
        let settings = &shared.settings;
        let is_usual = settings.timeout.is_none() && settings.classifier.is_default();
        (!is_usual || notes.is_unrouted || settings.needs_receipt()).then(|| {
            Box::new(Self {
                shared: shared.clone(),
                notes,
                receipt: Receipt::default(),
                grpc: grpc::content_type(&head.headers).cloned(),
            })
        })
    }

    /// Ends the call, or returns what a body that streams must keep.
    fn finish<B: Body>(&mut self, running: &mut Running, response: &mut Response<B>) -> Option<Box<OpenCall>> {
        if self.notes.is_unrouted {
            self.shared.note_unrouted(response.status());
        }
        self.shared.settings.refund_unless_counted(&mut self.receipt, running.entry(), response);
        self.report_quota(response);
        let classifier = &self.shared.settings.classifier;
        if self.notes.is_inner {
            classifier.pass_on(response);
        }
        OpenCall::new(running, response, classifier)
    }

    fn report_quota<B>(&self, response: &mut Response<B>) {
        if self.shared.settings.needs_receipt() {
            self.shared.settings.describe_quotas(&self.receipt, response, self.notes.is_inner);
        }
    }
}

impl<S: Service<Request<B>>, B, F: Framework> State<S, B, F> {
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
    S::Error: 'static,
    ReqBody: 'static,
    ResBody: Body,
{
    type Output = Result<Response<F::Body>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let Projected::Running { future } = this.state.project() else { return self.poll_unstarted(cx) };
        let mut polled = this.running.poll(cx, |cx| future.poll(cx));
        let call = match &mut polled {
            Poll::Ready(Ok(response)) => match this.extras {
                None => OpenCall::new(this.running, response, &Classifier::INBOUND),
                Some(extras) => extras.finish(this.running, response),
            },
            Poll::Ready(Err(error)) => {
                this.running.finish().set_outcome(outcome_of_service_error(error));
                None
            }
            Poll::Pending => return self.poll_deadline(cx),
        };
        match call {
            None => polled.map_ok(|response| response.map(F::finished)),
            call => polled.map_ok(|response| response.map(|body| F::streaming(ResponseBody::new(body, call)))),
        }
    }
}

impl<S, F, ReqBody, ResBody> ResponseFuture<S, ReqBody, F>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    F: Respond<ResBody>,
    S::Error: 'static,
    ReqBody: 'static,
    ResBody: Body,
{
    /// Passes an admitted request to the service.
    #[inline]
    pub(super) fn start(
        shared: &Shared<F>,
        service: &mut S,
        mut head: Parts,
        mut body: ReqBody,
        entry: Entry,
        mut extras: Option<Box<Extras<F>>>,
    ) -> Self {
        if let Some(extras) = extras.as_mut().filter(|_| shared.settings.needs_receipt()) {
            extras.receipt = shared.settings.receipt(&mut head, &entry);
        }
        let upload = shared.settings.uploads.watch((!shared.settings.is_outbound()).then_some(&head), &mut body);
        let mut running = Running::new(entry, shared.settings.timeout, upload);
        let future = running.in_scope(|| service.call(Request::from_parts(head, body)));
        Self { state: State::Running { future }, running, extras }
    }

    /// Polls a request that has no running call: it is excluded, queued or answered by the Layer.
    fn poll_unstarted(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<<Self as Future>::Output> {
        let mut this = self.as_mut().project();
        let mut answer = match this.state.as_mut().project() {
            Projected::Unchecked { future } => return future.poll(cx).map_ok(|response| response.map(F::finished)),
            Projected::Answered { response } => response.take().expect(FINISHED),
            Projected::Answering { future } => ready!(future.poll_unpin(cx)),
            Projected::Queued { queued } => {
                let admission = ready!(queued.as_mut().expect(FINISHED).waiting.poll_unpin(cx));
                let Queued { mut service, mut head, body, shared, is_inner, .. } = *queued.take().expect(FINISHED);
                let extras = this.extras.take();
                self.set(match admission {
                    Ok(entry) => {
                        shared.note_admission(&mut head, Some(&entry), is_inner);
                        Self::start(&shared, &mut service, head, body, entry, extras)
                    }
                    Err(blocked) => {
                        Self { state: State::refuse(&shared, head, blocked), running: Running::default(), extras }
                    }
                });
                return self.poll(cx);
            }
            Projected::Running { .. } | Projected::Over => panic!("{FINISHED}"),
        };
        if let Some(extras) = this.extras {
            extras.report_quota(&mut answer);
        }
        Poll::Ready(Ok(answer.map(F::answer)))
    }

    fn poll_deadline(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<<Self as Future>::Output> {
        let mut this = self.project();
        let (timed_out, outcome) = ready!(this.running.poll_deadline(cx, || this.state.set(State::Over)));
        let Extras { grpc, notes, .. } = *this.extras.take().expect("a Layer with a timeout has them");
        let mut answer = in_protocol(timed_out.to_response(), grpc);
        if notes.is_inner {
            answer.extensions_mut().insert(Judged(outcome));
        }
        Poll::Ready(Ok(answer.map(F::answer)))
    }
}

impl<S: Service<Request<B>>, B, F: Framework> fmt::Debug for ResponseFuture<S, B, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

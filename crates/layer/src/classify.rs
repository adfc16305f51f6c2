//! Deciding whether a response is a failure, through tower-http's classifiers.

use std::{any::Any, error::Error, io, sync::Arc, time::Duration};

use http::{HeaderMap, Response};
use tower::BoxError;
use tower_http::classify::{ClassifiedResponse, ClassifyEos, ClassifyResponse, GrpcCode, GrpcErrorsAsFailures};
use tower_sentinel_core::{
    Blocked, Outcome,
    adapter::{outcome_of_error, outcome_of_response},
};

use crate::grpc;

/// The codes that blame the caller. As with 4xx, a caller must not be able to open a breaker with them.
const CALLERS_FAULT: [GrpcCode; 10] = [
    GrpcCode::InvalidArgument,
    GrpcCode::NotFound,
    GrpcCode::AlreadyExists,
    GrpcCode::PermissionDenied,
    GrpcCode::ResourceExhausted,
    GrpcCode::FailedPrecondition,
    GrpcCode::Aborted,
    GrpcCode::OutOfRange,
    GrpcCode::Unimplemented,
    GrpcCode::Unauthenticated,
];

pub(crate) type AtEnd = Box<dyn FnOnce(Option<&HeaderMap>) -> Outcome + Send + Sync>;
type Classify = dyn Fn(&Response<()>) -> Classified + Send + Sync;

pub(crate) enum Classified {
    Now(Outcome),
    /// The trailers decide.
    AtEnd(AtEnd),
}

/// The extension by which a Layer tells those further out what its own classifier or timeout made of a response.
#[derive(Clone, Copy)]
pub(crate) struct Judged(pub(crate) Outcome);

/// What a Layer or a guard makes of responses.
#[derive(Clone)]
pub(crate) struct Classifier {
    /// The application's, with its type erased. The default has no reference count to change.
    custom: Option<Arc<Classify>>,
    /// Whether they come from an upstream. Their bodies then count too.
    pub(crate) is_outbound: bool,
    /// The longest pause that one may ask for, if it may.
    pub(crate) max_pause: Option<Duration>,
}

impl Classifier {
    pub(crate) const INBOUND: Self = Self { custom: None, is_outbound: false, max_pause: None };
    pub(crate) const OUTBOUND: Self = Self { custom: None, is_outbound: true, max_pause: None };

    pub(crate) fn set<C>(&mut self, classifier: C)
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        self.custom = Some(Arc::new(move |response| classify_with(classifier.clone(), response)));
    }

    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        self.custom.is_none() && !self.is_outbound && self.max_pause.is_none()
    }

    /// `maybe_grpc` is false for a body that cannot be gRPC's, which saves looking at the headers.
    #[inline]
    pub(crate) fn classify<B>(&self, response: &mut Response<B>, maybe_grpc: bool) -> Classified {
        let outcome = outcome_of_response(response);
        match &self.custom {
            _ if outcome == Outcome::Cancelled => Classified::Now(outcome),
            _ if let Some(Judged(outcome)) = response.extensions().get() => Classified::Now(*outcome),
            Some(classify) => with_head(response, &**classify),
            None if maybe_grpc
                && response.status().is_success()
                && grpc::content_type(response.headers()).is_some() =>
            {
                // A client that cancels gets no status. So one that it does get is the server's, as from tonic's timeout.
                let harmless = CALLERS_FAULT.into_iter().chain((!self.is_outbound).then_some(GrpcCode::Cancelled));
                classify_with(harmless.fold(GrpcErrorsAsFailures::new(), GrpcErrorsAsFailures::with_success), response)
            }
            None => Classified::Now(outcome),
        }
    }

    /// The outermost Layer holds a request's place in its breakers, so it must hear what an inner classifier says.
    pub(crate) fn pass_on<B>(&self, response: &mut Response<B>) {
        if self.custom.is_some()
            && let Classified::Now(outcome) = self.classify(response, false)
        {
            response.extensions_mut().insert(Judged(outcome));
        }
    }
}

/// The outcome of a request whose service has failed. Its error may be of any type, so only the usual ones are looked into.
pub(crate) fn outcome_of_service_error(error: &dyn Any) -> Outcome {
    let boxed = error.downcast_ref::<BoxError>().map(|error| &**error as &dyn Error);
    let error =
        boxed.or_else(|| Some(error.downcast_ref::<Blocked>()?)).or_else(|| Some(error.downcast_ref::<io::Error>()?));
    error.map_or(Outcome::Failure, outcome_of_error)
}

#[inline]
fn classify_with<B>(
    classifier: impl ClassifyResponse<ClassifyEos: Send + Sync + 'static>,
    response: &Response<B>,
) -> Classified {
    match classifier.classify_response(response) {
        ClassifiedResponse::Ready(result) => Classified::Now(Outcome::of(&result)),
        ClassifiedResponse::RequiresEos(end) => {
            Classified::AtEnd(Box::new(move |trailers| Outcome::of(&end.classify_eos(trailers))))
        }
    }
}

/// Lends the response's head to a classifier that cannot be generic over the body.
fn with_head<B>(response: &mut Response<B>, classify: &Classify) -> Classified {
    fn swap<A, B>(a: &mut Response<A>, b: &mut Response<B>) {
        std::mem::swap(a.headers_mut(), b.headers_mut());
        std::mem::swap(a.extensions_mut(), b.extensions_mut());
    }
    let mut head = Response::new(());
    (*head.status_mut(), *head.version_mut()) = (response.status(), response.version());
    swap(&mut head, response);
    let classified = classify(&head);
    swap(&mut head, response);
    classified
}

//! Deciding whether a response is a failure, through tower-http's classifiers.

use std::sync::Arc;

use http::{HeaderMap, Response};
use tower_http::classify::{
    ClassifiedResponse, ClassifyEos, ClassifyResponse, GrpcCode, GrpcErrorsAsFailures, ServerErrorsAsFailures,
};
use tower_sentinel_core::{Blocked, Outcome};

use crate::grpc;

/// The codes that blame the caller. As with 4xx, a caller must not be able to open a breaker with them.
const CALLERS_FAULT: [GrpcCode; 11] = [
    GrpcCode::Cancelled,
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
type Classify = dyn Fn(&Response<()>) -> Verdict + Send + Sync;

pub(crate) enum Verdict {
    Now(Outcome),
    /// The trailers decide.
    AtEnd(AtEnd),
}

/// A classifier with its type erased. The default one has no reference count to change.
#[derive(Clone)]
pub(crate) struct Classifier(Option<Arc<Classify>>);

impl Classifier {
    pub(crate) const DEFAULT: Self = Self(None);

    pub(crate) fn new<C>(classifier: C) -> Self
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        Self(Some(Arc::new(move |response| verdict(classifier.clone(), response))))
    }

    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        self.0.is_none()
    }

    /// `maybe_grpc` is false for a body that cannot be gRPC's, which saves looking at the headers.
    #[inline]
    pub(crate) fn classify<B>(&self, response: &mut Response<B>, maybe_grpc: bool) -> Verdict {
        if response.extensions().get::<Blocked>().is_some() {
            // A nested call was refused, which says nothing of this one's health.
            return Verdict::Now(Outcome::Cancelled);
        }
        match &self.0 {
            Some(classify) => with_head(response, &**classify),
            None if maybe_grpc
                && response.status().is_success()
                && grpc::content_type(response.headers()).is_some() =>
            {
                let classifier = GrpcErrorsAsFailures::new();
                verdict(CALLERS_FAULT.into_iter().fold(classifier, GrpcErrorsAsFailures::with_success), response)
            }
            None => verdict(ServerErrorsAsFailures::new(), response),
        }
    }
}

#[inline]
fn verdict<B>(
    classifier: impl ClassifyResponse<ClassifyEos: Send + Sync + 'static>,
    response: &Response<B>,
) -> Verdict {
    match classifier.classify_response(response) {
        ClassifiedResponse::Ready(result) => Verdict::Now(Outcome::of(&result)),
        ClassifiedResponse::RequiresEos(end) => {
            Verdict::AtEnd(Box::new(move |trailers| Outcome::of(&end.classify_eos(trailers))))
        }
    }
}

/// Lends the response's head to a classifier that cannot be generic over the body.
fn with_head<B>(response: &mut Response<B>, classify: &Classify) -> Verdict {
    fn swap<A, B>(a: &mut Response<A>, b: &mut Response<B>) {
        std::mem::swap(a.headers_mut(), b.headers_mut());
        std::mem::swap(a.extensions_mut(), b.extensions_mut());
    }
    let mut head = Response::new(());
    (*head.status_mut(), *head.version_mut()) = (response.status(), response.version());
    swap(&mut head, response);
    let verdict = classify(&head);
    swap(&mut head, response);
    verdict
}

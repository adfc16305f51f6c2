//! What a block handler may answer with.

use axum::{body::Body, response::IntoResponse};
use futures::FutureExt;
use tower_sentinel_layer::adapter::Answer;

/// What a block handler returns: anything that axum can respond with, or a future of that. `M` only tells those apart.
///
/// It is not for implementing elsewhere: implement `IntoResponse`.
#[diagnostic::on_unimplemented(
    message = "a block handler cannot answer with `{Self}`",
    note = "return something that is `IntoResponse`, or a `Send` future of it"
)]
pub trait IntoAnswer<M> {
    /// Makes it the Layer's answer.
    fn into_answer(self) -> Answer<Body>;
}

impl<R: IntoResponse> IntoAnswer<()> for R {
    fn into_answer(self) -> Answer<Body> {
        Answer::Now(self.into_response())
    }
}

impl<R: IntoResponse + 'static, F: Future<Output = R> + Send + 'static> IntoAnswer<(R,)> for F {
    fn into_answer(self) -> Answer<Body> {
        Answer::Later(self.map(R::into_response).boxed())
    }
}

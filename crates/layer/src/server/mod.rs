//! The Layer that answers a refusal with a response.

mod admit;
mod answer;
mod framework;
mod future;
mod layer;
mod naming;
mod once;
mod service;
mod striped_arc;
mod typos;
pub(crate) mod usage;

pub use self::{
    answer::{Answer, Reply},
    framework::{Framework, Plain, Respond},
    future::ResponseFuture,
    layer::HttpLayer,
    naming::UNMATCHED,
    service::HttpService,
};

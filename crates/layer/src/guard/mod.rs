//! The Layer that reports a refusal as an error.

mod layer;
mod policy;
mod service;

pub use self::{
    layer::GuardLayer,
    policy::{Describe, ErrorsAsFailures, HttpFailures, Judge},
    service::{Guard, GuardFuture},
};

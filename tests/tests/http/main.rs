//! The Layers, as an application meets them.

mod answers;
mod endings;
mod exchanges;
mod gateway;
mod grpc;
mod guard;
mod hooks;
mod hosts;
mod lifetime;
mod names;
mod nested;
mod origins;
mod outbound;
mod paths;
mod quotas;
mod readiness;
mod stacked;
mod streams;
mod support;
mod typos;
mod uploads;

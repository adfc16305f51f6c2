//! Choosing a request's resource, so that callers cannot make resources without limit.

use std::borrow::Cow;

use http::request::Parts;
use tower_sentinel_core::{Call, ResourceType, Sentinel};

use super::{Framework, layer::Settings};
use crate::grpc;

/// The resource of all requests that have no route.
pub const UNMATCHED: &str = "__unmatched__";

/// A request's resource, by where its name came from.
pub(super) enum Name<'a> {
    /// From the application's `route_id`.
    Id(Cow<'a, str>),
    Template(&'a str),
    /// A gRPC method, with the route that it came by. The caller chose it, and it may not exist.
    Method {
        method: &'a str,
        route: &'a str,
    },
    Unmatched,
}

impl<'a> Name<'a> {
    #[inline]
    pub(super) fn of<F: Framework>(settings: &Settings, head: &'a Parts, template: Option<&'a str>) -> Self {
        if let Some(id) = settings.route_id.as_ref().and_then(|route_id| route_id(head)) {
            return Self::Id(id);
        }
        let method = || grpc::method(head.uri.path());
        match template {
            Some(route) if grpc::is_service(route) => {
                method().map_or(Self::Template(route), |method| Self::Method { method, route })
            }
            Some(template) => Self::Template(template),
            None if F::IS_ROUTER => Self::Unmatched,
            None => method()
                .filter(|method| is_grpc(settings, head, method))
                .map_or(Self::Unmatched, |method| Self::Method { method, route: UNMATCHED }),
        }
    }

    #[inline]
    pub(super) fn as_str(&self) -> &str {
        match self {
            Self::Id(id) => id,
            Self::Template(name) | Self::Method { method: name, .. } => name,
            Self::Unmatched => UNMATCHED,
        }
    }

    #[inline]
    pub(super) fn call(&self, settings: &Settings, head: &Parts) -> Call<'static> {
        let sentinel = &settings.sentinel;
        match self {
            Self::Id(id) => sentinel.call(id).resource_type(ResourceType::Gateway),
            Self::Template(_) | Self::Unmatched => sentinel.call(self.as_str()).resource_type(ResourceType::Web),
            // A client calls only the methods that its own code names.
            Self::Method { method, .. } if settings.outbound => sentinel.call(method).resource_type(ResourceType::Rpc),
            Self::Method { method, route } => call_method(sentinel, head, method, route),
        }
    }
}

/// Whether a request that has no router, and whose path could be a method, is to be taken for one.
///
/// tonic serves a method whatever the content type. So one that has rules keeps its name under any, unless it is spelled
/// unlike a service's, as the application's own `stripe/charge` is.
fn is_grpc(settings: &Settings, head: &Parts, method: &str) -> bool {
    let Settings { sentinel, excluded, .. } = settings;
    let is_known = || {
        sentinel.has_rule_on(method) || sentinel.has_pattern_for(method) || excluded.iter().any(|name| name == method)
    };
    grpc::content_type(&head.headers).is_some() || grpc::is_conventional(method) && is_known()
}

/// The caller's word that a request is gRPC must not take it away from the rules on its route.
fn call_method(sentinel: &Sentinel, head: &Parts, method: &str, route: &str) -> Call<'static> {
    let call = sentinel.call_untrusted(method).resource_type(ResourceType::Rpc);
    let is_on_route = route != UNMATCHED || !sentinel.has_rule_on(method);
    if is_on_route { call.route(head.method.as_str(), route, method) } else { call }
}

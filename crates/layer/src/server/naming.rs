//! Choosing a request's resource, so that callers cannot make resources without limit.

use std::borrow::Cow;

use http::request::Parts;
use tower_sentinel_core::{Call, ResourceType};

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
    pub(super) fn call(&self, settings: &Settings) -> Call<'static> {
        // A client calls only the methods that its own code names.
        if matches!(self, Self::Method { .. }) && !settings.is_outbound() {
            settings.sentinel.call_untrusted(self.as_str())
        } else {
            settings.sentinel.call(self.as_str())
        }
    }

    /// Gives `call` its type, and the further resources that go with the name.
    #[inline]
    pub(super) fn describe(&self, call: &mut Call<'_>, settings: &Settings, head: &Parts) {
        call.set_resource_type(match self {
            Self::Id(_) => ResourceType::Gateway,
            Self::Template(_) | Self::Unmatched => ResourceType::Web,
            Self::Method { .. } => ResourceType::Rpc,
        });
        // The caller's word that a request is gRPC must not take it away from the rules on its route.
        if let Self::Method { method, route } = *self
            && !settings.is_outbound()
            && (route != UNMATCHED || !settings.sentinel.has_rule_on(method))
        {
            call.add_route(head.method.as_str(), route, method);
        }
        call.add_method(head.method.as_str(), self.as_str());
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

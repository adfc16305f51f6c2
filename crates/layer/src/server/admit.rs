//! Turning a request into a call.

use std::{
    borrow::Cow,
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
};

use http::{Method, Response, StatusCode, request::Parts};
use smallvec::SmallVec;
use tower_sentinel_core::{
    __private::{Enclosure, enclosure},
    Admission, Arg, Origin, Resource, ResourceType,
};

use super::{
    Framework, UNMATCHED,
    answer::{Fault, Handlers},
    layer::Settings,
    routes::{Name, Route, Routes},
};
use crate::{
    gateway::{Keys, is_crowded},
    grpc,
};

/// All that a Layer's services share. It is made with the Layer, since a router calls `layer` many times.
pub(super) struct Shared<F: Framework> {
    pub(super) settings: Settings,
    pub(super) handlers: Handlers<F::Answer>,
    routes: Routes,
    /// Set once a request has had a route, or the user has been told that none has.
    routed: Once,
    no_peer: Once,
    stacked: Once,
}

pub(super) enum Decision {
    /// The request is not this Layer's to check.
    Pass,
    Checked(Admission),
    Invalid(Fault),
}

/// What is still to be learnt from the response.
pub(super) enum Lesson {
    /// Whether this gRPC method exists.
    Method(Box<str>),
    /// Whether a request with no route is served all the same.
    Unrouted,
}

/// The name of a request's resource.
struct Naming<'a> {
    name: Cow<'a, str>,
    template: Option<&'a str>,
    resource_type: ResourceType,
}

#[derive(Default)]
struct Once(AtomicBool);

impl Once {
    #[inline]
    fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// True the first time. Later calls write nothing.
    #[inline]
    fn spend(&self) -> bool {
        !self.is_spent() && !self.0.swap(true, Ordering::Relaxed)
    }
}

impl<F: Framework> Shared<F> {
    pub(super) fn new(settings: Settings, handlers: Handlers<F::Answer>) -> Self {
        let (routes, routed, no_peer, stacked) = Default::default();
        Self { settings, handlers, routes, routed, no_peer, stacked }
    }

    #[inline]
    pub(super) fn decide(&self, head: &mut Parts, lesson: &mut Option<Lesson>) -> Decision {
        let settings = &self.settings;
        let Ok(origin) = settings.origin.find(head, || self.client(head)) else {
            return Decision::Invalid(Fault::TwoOrigins);
        };
        if let Some(origin) = &origin {
            head.extensions.insert(origin.clone());
        }
        let naming = self.name(head, lesson);
        if self.is_excluded(head, &naming) {
            *lesson = None;
            return Decision::Pass;
        }
        self.routes
            .with(&settings.sentinel, &naming.name, naming.resource_type, |route| self.admit(head, route, origin))
    }

    /// The name under which the request was checked, where a block handler depends on it.
    #[inline]
    pub(super) fn handler_route(&self, head: &Parts) -> String {
        if self.handlers.by_route.is_empty() { String::new() } else { self.name(head, &mut None).name.into() }
    }

    #[inline]
    fn name<'a>(&self, head: &'a Parts, lesson: &mut Option<Lesson>) -> Naming<'a> {
        let template = F::template(head);
        if let Some(name) = self.settings.route_id.as_ref().and_then(|route_id| route_id(head)) {
            self.routed.spend();
            return Naming { name, template, resource_type: ResourceType::Gateway };
        }
        if let Some(name) = template {
            self.routed.spend();
            if !grpc::is_service(name) {
                return Naming { name: name.into(), template, resource_type: ResourceType::Web };
            }
        }
        self.name_by_path(head, template, lesson)
    }

    fn name_by_path<'a>(&self, head: &'a Parts, template: Option<&'a str>, lesson: &mut Option<Lesson>) -> Naming<'a> {
        if let Some(method) = grpc::method(head.uri.path()) {
            let claims_grpc = grpc::content_type(&head.headers).is_some();
            let (named, proven) = match self.settings.outbound && claims_grpc {
                true => (true, true),
                false => self.routes.vet(&self.settings.sentinel, method, claims_grpc),
            };
            *lesson = (!proven).then(|| Lesson::Method(method.into()));
            if named {
                return Naming { name: method.into(), template, resource_type: ResourceType::Rpc };
            }
        } else if !self.routed.is_spent() {
            *lesson = Some(Lesson::Unrouted);
        }
        Naming { name: template.unwrap_or(UNMATCHED).into(), template, resource_type: ResourceType::Web }
    }

    #[inline]
    fn is_excluded(&self, head: &Parts, naming: &Naming<'_>) -> bool {
        let is_listed =
            |route: &String| *route == naming.name || route == naming.template.unwrap_or_else(|| F::path(head));
        self.settings.excluded.iter().any(is_listed) || self.settings.exclude_if.as_ref().is_some_and(|test| test(head))
    }

    #[inline]
    fn admit(&self, head: &Parts, route: &Route, origin: Option<Origin>) -> Decision {
        let settings = &self.settings;
        let enclosure = if settings.outbound { Enclosure::None } else { enclosure(&route.own.resource) };
        if enclosure == Enclosure::SameRoute {
            if self.stacked.spend() {
                tracing::warn!(
                    target: "tower_sentinel",
                    route = route.own.resource.name(),
                    "a request met two Layers of one Sentinel, and only the outer one checks it",
                );
            }
            return Decision::Pass;
        }
        let inbound = !settings.outbound && enclosure == Enclosure::None;

        let mut also = SmallVec::<[&Resource; 4]>::new();
        let mut reads_args = route.own.reads_args;
        let is_crowded = |name: &Name| name.keys.iter().any(|source| is_crowded(head, source));
        if is_crowded(&route.own) {
            return Decision::Invalid(Fault::TooManyKeys);
        }
        if !route.by_method.is_empty() || !route.plan.groups.is_empty() {
            // HEAD runs the handler of GET.
            let applies = |method| method == head.method || method == Method::GET && head.method == Method::HEAD;
            let by_method = route.by_method.iter().filter(|(method, _)| applies(method)).map(|(_, name)| name);
            let groups =
                (inbound && !route.plan.groups.is_empty()).then(|| route.plan.matcher.positions(F::path(head)));
            for name in by_method.chain(groups.into_iter().flatten().map(|position| &route.plan.groups[position])) {
                if is_crowded(name) {
                    return Decision::Invalid(Fault::TooManyKeys);
                }
                reads_args |= name.reads_args;
                also.push(&name.resource);
            }
        }

        let keys = Keys { head, client: &|| self.client(head) };
        let mut call = route.own.resource.call().also(&also).request(&keys);
        if !settings.outbound {
            call = call.own_entrance();
        }
        if inbound {
            call = call.inbound();
        }
        match origin {
            Some(origin) => call = call.origin(origin),
            None if settings.origin.is_set() => call = call.anonymous(),
            None => {}
        }
        if let Some(cost) = &settings.cost {
            call = call.count(cost(head).max(1));
        }
        if settings.priority.as_ref().is_some_and(|test| test(head)) {
            call = call.prioritized();
        }
        if reads_args {
            let mut args = SmallVec::<[Arg<'_>; 2]>::new();
            F::params(head, |text| args.push(by_value(text)));
            call = call.args(args);
        }
        Decision::Checked(call.admit())
    }

    #[inline]
    fn client(&self, head: &Parts) -> Option<IpAddr> {
        let Some(peer) = self.settings.peer.as_ref().map_or_else(|| F::peer(head), |find| find(head)) else {
            if self.no_peer.spend() {
                let advice = F::PEER_ADVICE;
                tracing::warn!(target: "tower_sentinel", "callers share one limit, as the peer address is unknown: {advice}");
            }
            return None;
        };
        Some(self.settings.proxies.as_ref().map_or(peer, |proxies| proxies.client(peer, &head.headers)))
    }

    pub(super) fn learn<B>(&self, lesson: &Lesson, response: &Response<B>) {
        let headers = response.headers();
        if let (Lesson::Method(name), Some(_)) = (lesson, grpc::content_type(headers)) {
            // An early error proves nothing: authentication gives one for any path.
            if headers.get(grpc::STATUS).is_none_or(|status| status == "0") {
                self.routed.spend();
                self.routes.prove(name);
            }
        } else if response.status() != StatusCode::NOT_FOUND
            && self.routed.spend()
            && self.settings.sentinel.rules().api_groups.is_empty()
        {
            let advice = F::ROUTE_ADVICE;
            tracing::warn!(target: "tower_sentinel", "no request has had a route, so all count as {UNMATCHED}: {advice}");
        }
    }
}

/// A handler that parses an integer takes `007` and `+7` for 7, so they must be one key.
pub fn by_value(text: &str) -> Arg<'static> {
    let signed = text.parse::<i128>().map(Arg::from);
    signed.or_else(|_| text.parse::<u128>().map(Arg::from)).unwrap_or_else(|_| Arg::display(text))
}

//! Choosing a request's resource, so that callers cannot make resources without limit.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use http::{Response, StatusCode, request::Parts};
use tower_sentinel_core::{
    __private::{count_rules, has_rules_for},
    ResourceType, Sentinel,
    rules::RuleKind,
};

use super::{Framework, layer::Settings, once::Once};
use crate::grpc;

/// The resource of all requests that have no route.
pub const UNMATCHED: &str = "__unmatched__";

/// How many gRPC methods get a name on the caller's word alone, before the server has shown that they exist.
const MAX_UNPROVEN: usize = 8;
/// A proxy may serve whatever method it is asked for.
const MAX_METHODS: usize = 4096;

#[derive(Default)]
pub(super) struct Namer {
    /// The gRPC methods that have names, and whether each is known to exist.
    methods: papaya::HashMap<Box<str>, AtomicBool>,
    unproven: AtomicUsize,
    /// Spent once a request has had a route, or the user has been told that none has.
    routed: Once,
}

pub(super) struct Naming<'a> {
    pub(super) name: Cow<'a, str>,
    pub(super) template: Option<&'a str>,
    pub(super) resource_type: ResourceType,
}

/// What is still to be learnt from the response.
pub(super) enum Lesson {
    /// Whether this gRPC method exists.
    Method(Box<str>),
    /// Whether a request with no route is served all the same.
    Unrouted,
}

impl Namer {
    #[inline(always)]
    pub(super) fn name<'a, F: Framework>(
        &self,
        settings: &Settings,
        head: &'a Parts,
        lesson: &mut Option<Lesson>,
    ) -> Naming<'a> {
        let template = F::template(&head.extensions);
        if let Some(name) = settings.route_id.as_ref().and_then(|route_id| route_id(head)) {
            self.routed.spend();
            return Naming { name, template, resource_type: ResourceType::Gateway };
        }
        if template.is_some() {
            self.routed.spend();
        }
        if template.is_none_or(grpc::is_service)
            && let Some(method) = self.method(settings, head, template, lesson)
        {
            return Naming { name: method.into(), template, resource_type: ResourceType::Rpc };
        }
        Naming { name: template.unwrap_or(UNMATCHED).into(), template, resource_type: ResourceType::Web }
    }

    /// The request's gRPC method, if that has a resource of its own.
    ///
    /// A method that is known keeps its name whatever the content type, since tonic serves it all the same.
    #[inline(never)]
    fn method<'a>(
        &self,
        settings: &Settings,
        head: &'a Parts,
        template: Option<&str>,
        lesson: &mut Option<Lesson>,
    ) -> Option<&'a str> {
        let Some(name) = grpc::method(head.uri.path()) else {
            *lesson = (!self.routed.is_spent()).then_some(Lesson::Unrouted);
            return None;
        };
        let (methods, claims_grpc) = (self.methods.pin(), || grpc::content_type(&head.headers).is_some());
        let proven = methods.get(name).map(|proven| proven.load(Ordering::Relaxed));
        if proven == Some(true) {
            return Some(name);
        }
        let is_named = has_rules_for(&settings.sentinel, name) || settings.excluded.iter().any(|route| route == name);
        if is_named || settings.outbound && claims_grpc() {
            self.prove(name);
            return Some(name);
        }
        *lesson = Some(Lesson::Method(name.into()));
        // The caller's word must not take a request away from the rules that it would otherwise meet.
        if !claims_grpc() || has_rules_for(&settings.sentinel, template.unwrap_or(UNMATCHED)) {
            return None;
        }
        if proven.is_none() {
            let take = |taken| (taken < MAX_UNPROVEN).then_some(taken + 1);
            self.unproven.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
            if methods.try_insert(name.into(), false.into()).is_err() {
                self.unproven.fetch_sub(1, Ordering::Relaxed);
            }
        }
        Some(name)
    }

    fn prove(&self, name: &str) {
        self.routed.spend();
        let methods = self.methods.pin();
        match methods.get(name) {
            Some(proven) if !proven.swap(true, Ordering::Relaxed) => _ = self.unproven.fetch_sub(1, Ordering::Relaxed),
            None if methods.len() < MAX_METHODS => _ = methods.get_or_insert(name.into(), true.into()),
            _ => {}
        }
    }

    pub(super) fn learn<F: Framework, B>(&self, sentinel: &Sentinel, lesson: &Lesson, response: &Response<B>) {
        let headers = response.headers();
        if let (Lesson::Method(name), Some(_)) = (lesson, grpc::content_type(headers)) {
            // An early error proves nothing: authentication gives one for any path.
            if !grpc::is_error(headers) {
                self.prove(name);
            }
        } else if response.status() != StatusCode::NOT_FOUND
            && self.routed.spend()
            && count_rules(sentinel, &[RuleKind::ApiGroup]) == 0
        {
            let advice = F::ROUTE_ADVICE;
            tracing::warn!(target: "tower_sentinel", "no request has had a route, so all count as {UNMATCHED}: {advice}");
        }
    }
}

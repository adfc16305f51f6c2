//! What the rules in force mean for each route, worked out once for each reload.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use arc_swap::ArcSwapOption;
use http::Method;
use tower_sentinel_core::{
    Resource, ResourceType, Sentinel,
    rules::{KeySource, Rule},
};

use crate::ApiGroups;

/// The resource of all requests that have no route.
pub const UNMATCHED: &str = "__unmatched__";

/// Routes past this many are worked out for each request.
const MAX_ROUTES: usize = 8192;
/// How many gRPC methods get a name on the caller's word alone, before the server has shown that they exist.
const MAX_UNPROVEN: usize = 8;

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

#[derive(Default)]
pub(super) struct Routes {
    routes: papaya::HashMap<Box<str>, Route, foldhash::fast::RandomState>,
    plan: ArcSwapOption<Plan>,
    /// The gRPC methods that have names, and whether each is known to exist.
    methods: papaya::HashMap<Box<str>, AtomicBool>,
    unproven: AtomicUsize,
}

/// The part that is the same for all routes.
pub(super) struct Plan {
    version: u64,
    pub(super) matcher: ApiGroups,
    pub(super) groups: Vec<Name>,
    /// The methods that may be in front of a route's name.
    methods: HashSet<Method>,
}

/// A resource that a request may enter, and what its rules read.
pub(super) struct Name {
    pub(super) resource: Resource,
    pub(super) reads_args: bool,
    pub(super) keys: Vec<KeySource>,
}

pub(super) struct Route {
    version: u64,
    pub(super) own: Name,
    /// The names such as `GET:/orders` that have rules.
    pub(super) by_method: Vec<(Method, Name)>,
    pub(super) plan: Arc<Plan>,
}

impl Routes {
    #[inline]
    pub(super) fn with<R>(
        &self,
        sentinel: &Sentinel,
        name: &str,
        resource_type: ResourceType,
        visit: impl FnOnce(&Route) -> R,
    ) -> R {
        let (routes, version, uncached) = (self.routes.pin(), sentinel.rules_version(), &mut None);
        let route = match routes.get(name) {
            Some(route) if route.version >= version => route,
            stale => {
                let route = self.work_out(sentinel, version, name, resource_type);
                if stale.is_some() || routes.len() < MAX_ROUTES {
                    routes.remove(name);
                    routes.get_or_insert(name.into(), route)
                } else {
                    uncached.insert(route)
                }
            }
        };
        visit(route)
    }

    #[cold]
    fn work_out(&self, sentinel: &Sentinel, version: u64, name: &str, resource_type: ResourceType) -> Route {
        let plan = self.plan.load_full().filter(|plan| plan.version >= version).unwrap_or_else(|| {
            let plan = Arc::new(Plan::new(sentinel, version));
            self.plan.store(Some(plan.clone()));
            plan
        });
        let by_method = plan.methods.iter().filter_map(|method| {
            let name = format!("{method}:{name}");
            sentinel.has_rules_for(&name).then(|| (method.clone(), Name::new(sentinel, &name, resource_type)))
        });
        Route { version, own: Name::new(sentinel, name, resource_type), by_method: by_method.collect(), plan }
    }

    /// Whether the gRPC method `name` has a resource of its own, and whether it is known to exist.
    ///
    /// Callers choose the path, so they could otherwise make resources without limit. What they say of the content type
    /// cannot take a name away, since tonic serves a method whatever that is.
    pub(super) fn vet(&self, sentinel: &Sentinel, name: &str, claims_grpc: bool) -> (bool, bool) {
        let methods = self.methods.pin();
        if let Some(proven) = methods.get(name) {
            return (true, proven.load(Ordering::Relaxed));
        }
        if sentinel.has_rules_for(name) {
            methods.get_or_insert(name.into(), true.into());
            return (true, true);
        }
        let take = |taken| (taken < MAX_UNPROVEN).then_some(taken + 1);
        let named = claims_grpc && self.unproven.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if named && methods.try_insert(name.into(), false.into()).is_err() {
            self.unproven.fetch_sub(1, Ordering::Relaxed);
        }
        (named, false)
    }

    /// Notes that the server has served the gRPC method `name`.
    pub(super) fn prove(&self, name: &str) {
        let methods = self.methods.pin();
        match methods.get(name) {
            Some(proven) if !proven.swap(true, Ordering::Relaxed) => _ = self.unproven.fetch_sub(1, Ordering::Relaxed),
            None if methods.len() < MAX_ROUTES => _ = methods.get_or_insert(name.into(), true.into()),
            _ => {}
        }
    }
}

impl Plan {
    fn new(sentinel: &Sentinel, version: u64) -> Self {
        let rules = sentinel.rules();
        let groups = rules.api_groups.iter().map(|group| Name::new(sentinel, &group.name, ResourceType::Gateway));
        let method = |rule: Rule| rule.resource()?.split_once(':')?.0.parse().ok();
        let methods = METHODS.iter().flat_map(|name| name.parse()).chain(rules.iter().filter_map(method));
        Self {
            version,
            matcher: ApiGroups::new(&rules.api_groups),
            groups: groups.collect(),
            methods: methods.collect(),
        }
    }
}

impl Name {
    fn new(sentinel: &Sentinel, name: &str, resource_type: ResourceType) -> Self {
        let (resource, rules) = (sentinel.resource(name).with_type(resource_type), sentinel.rules());
        let keys = rules.gateway_flow.iter().filter(|rule| rule.resource == name && !rule.shadow);
        let keys = keys.filter_map(|rule| Some(rule.key.as_ref()?.source.clone())).collect();
        Self { reads_args: resource.reads_args(), resource, keys }
    }
}

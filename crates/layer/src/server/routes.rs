//! What the rules in force mean for each route, worked out once for each reload.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use arc_swap::ArcSwapOption;
use http::{Method, request::Parts};
use thread_local::ThreadLocal;
use tower_sentinel_core::{
    Resource, ResourceType, Sentinel,
    rules::{KeySource, Rule},
};

use super::naming::Naming;
use crate::{ApiGroups, gateway};

/// A thread keeps this many routes. Any more are worked out for each request.
const MAX_ROUTES: usize = 4096;

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

#[derive(Default)]
pub(super) struct Routes {
    /// A table for each thread, which it reads with no atomic write.
    routes: ThreadLocal<RefCell<HashMap<Box<str>, Route, foldhash::fast::RandomState>>>,
    plan: ArcSwapOption<Plan>,
}

/// The part that is the same for all routes.
struct Plan {
    version: u64,
    matcher: ApiGroups,
    groups: Vec<Name>,
    /// The methods that may be in front of a route's name.
    methods: HashSet<Method>,
}

/// A resource that a request may enter, and what its rules read.
pub(super) struct Name {
    pub(super) resource: Resource,
    pub(super) reads_args: bool,
    keys: Vec<KeySource>,
}

pub(super) struct Route {
    version: u64,
    plain: bool,
    pub(super) own: Name,
    /// The names such as `GET:/orders` that have rules.
    by_method: Vec<(Method, Name)>,
    plan: Arc<Plan>,
}

impl Routes {
    #[inline]
    pub(super) fn with<R>(&self, sentinel: &Sentinel, naming: &Naming<'_>, visit: impl FnOnce(&Route) -> R) -> R {
        let (routes, version, uncached) = (self.routes.get_or_default(), sentinel.rules_version(), &mut None);
        let mut table = routes.borrow();
        let route = match table.get(&*naming.name) {
            Some(route) if route.version >= version => route,
            stale => {
                let has_room = stale.is_some() || table.len() < MAX_ROUTES;
                drop(table);
                *uncached = Some(self.work_out(sentinel, version, &naming.name, naming.resource_type));
                // The table is in use if one of the application's functions has sent a request through the Layer.
                if has_room && let Ok(mut table) = routes.try_borrow_mut() {
                    table.extend(uncached.take().map(|route| ((*naming.name).into(), route)));
                }
                table = routes.borrow();
                uncached.as_ref().unwrap_or_else(|| &table[&*naming.name])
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
        let (own, by_method) = (Name::new(sentinel, name, resource_type), by_method.collect::<Vec<_>>());
        let keyed = own.reads_args || sentinel.rules().gateway_flow.iter().any(|rule| rule.resource == name);
        Route { version, plain: !keyed && by_method.is_empty() && plan.groups.is_empty(), own, by_method, plan }
    }
}

impl Route {
    /// Whether its rules need nothing of a request but its route.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.plain
    }

    /// Visits the names that a request enters beside the route's own. Without a `path`, it is in no API group.
    #[inline]
    pub(super) fn for_each_further<'a, 'p>(
        &'a self,
        method: &Method,
        path: Option<impl FnOnce() -> &'p str>,
        mut visit: impl FnMut(&'a Name),
    ) {
        // HEAD runs the handler of GET.
        let applies = |named: &Method| named == method || named == Method::GET && method == Method::HEAD;
        self.by_method.iter().filter(|(named, _)| applies(named)).for_each(|(_, name)| visit(name));
        if let Some(path) = path.filter(|_| !self.plan.groups.is_empty()) {
            self.plan.matcher.positions(path()).for_each(|position| visit(&self.plan.groups[position]));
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

    /// Whether the request repeats one of the keys more often than is allowed.
    #[inline]
    pub(super) fn is_crowded(&self, head: &Parts) -> bool {
        self.keys.iter().any(|source| gateway::is_crowded(head, source))
    }
}

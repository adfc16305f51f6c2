//! What the rules in force mean for all routes, worked out once for each reload.

use std::{collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;
use http::{Method, request::Parts};
use tower_sentinel_core::{
    __private::{ArgUse, arg_use, rules_of, visit_names},
    Resource, ResourceType, Sentinel,
    rules::{ApiGroup, KeySource, RuleKind},
};

use crate::{ApiGroups, gateway};

pub(super) struct Plan {
    pub(super) version: u64,
    /// What `matcher` was compiled from.
    api_groups: Vec<ApiGroup>,
    matcher: Arc<ApiGroups>,
    groups: Vec<Name>,
    /// By route, the methods that rules put in front of its name.
    methods: HashMap<Box<str>, Vec<Method>, RandomState>,
    /// By resource, what its gateway rules take their keys from.
    keys: HashMap<Box<str>, Vec<KeySource>, RandomState>,
}

/// A resource that a request may enter, and what its rules read.
pub(super) struct Name {
    pub(super) resource: Resource,
    pub(super) arg_use: ArgUse,
    /// `None` if it has no gateway rule.
    keys: Option<Vec<KeySource>>,
}

impl Plan {
    pub(super) fn new(sentinel: &Sentinel, version: u64, old: Option<&Self>) -> Self {
        let rules = rules_of(sentinel, &[RuleKind::GatewayFlow, RuleKind::ApiGroup]);
        // Compiling the groups holds up a request, so it is not done again for other changes.
        let unchanged = old.filter(|old| old.api_groups == rules.api_groups);
        let matcher = unchanged.map_or_else(|| Arc::new(ApiGroups::new(&rules.api_groups)), |old| old.matcher.clone());
        let (groups, methods, keys) = Default::default();
        let mut plan = Self { version, api_groups: Vec::new(), matcher, groups, methods, keys };
        visit_names(sentinel, |name| {
            if let Some((Ok(method), route)) = name.split_once(':').map(|(method, route)| (method.parse(), route)) {
                plan.methods.entry(route.into()).or_default().push(method);
            }
        });
        for rule in &rules.gateway_flow {
            let source = rule.key.as_ref().filter(|_| !rule.shadow).map(|key| key.source.clone());
            plan.keys.entry(rule.resource.as_str().into()).or_default().extend(source);
        }
        plan.groups =
            rules.api_groups.iter().map(|group| plan.name(sentinel, &group.name, ResourceType::Gateway)).collect();
        Self { api_groups: rules.api_groups, ..plan }
    }

    pub(super) fn name(&self, sentinel: &Sentinel, name: &str, resource_type: ResourceType) -> Name {
        let resource = sentinel.resource(name).with_type(resource_type);
        Name { arg_use: arg_use(&resource), resource, keys: self.keys.get(name).cloned() }
    }

    /// The methods for which `route` has rules of its own, as `GET:/orders` is.
    pub(super) fn methods(&self, route: &str) -> &[Method] {
        self.methods.get(route).map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub(super) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    #[inline]
    pub(super) fn visit_groups<'a>(&'a self, path: &str, mut visit: impl FnMut(&'a Name)) {
        self.matcher.positions(path).iter().for_each(|position| visit(&self.groups[*position]));
    }
}

impl Name {
    /// Whether its rules read neither a request's parameters nor its keys.
    pub(super) fn is_plain(&self) -> bool {
        self.arg_use == ArgUse::Unread && self.keys.is_none()
    }

    /// Whether the request repeats one of the keys more often than is allowed.
    #[inline]
    pub(super) fn is_crowded(&self, head: &Parts) -> bool {
        self.keys.iter().flatten().any(|source| gateway::is_crowded(head, source))
    }
}

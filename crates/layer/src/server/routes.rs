//! The resources that each route enters, as each thread remembers them.

use std::{
    cell::{Ref, RefCell},
    collections::HashMap,
    ops::Deref,
    sync::Arc,
};

use arc_swap::ArcSwapOption;
use http::Method;
use thread_local::ThreadLocal;
use tower_sentinel_core::Sentinel;

use super::{
    naming::Naming,
    plan::{Name, Plan},
};

/// A thread keeps this many routes. Any more are worked out for each request.
const MAX_ROUTES: usize = 16_384;

type Table = RefCell<HashMap<Box<str>, Route, foldhash::fast::RandomState>>;

#[derive(Default)]
pub(super) struct Routes {
    /// A table for each thread, which it reads with no atomic write.
    tables: ThreadLocal<Table>,
    plan: ArcSwapOption<Plan>,
}

pub(super) struct Route {
    /// That of the rules from which it was worked out.
    version: u64,
    /// Whether its rules need nothing of a request but its route and origin.
    pub(super) is_plain: bool,
    pub(super) own: Name,
    /// The names such as `GET:/orders` that have rules.
    by_method: Vec<(Method, Name)>,
    plan: Arc<Plan>,
}

/// A route in the thread's table, or one that could not be put there.
pub(super) enum Found<'a> {
    Kept(Ref<'a, Route>),
    Loose(Box<Route>),
}

impl Routes {
    #[inline(always)]
    pub(super) fn get(&self, sentinel: &Sentinel, naming: &Naming<'_>) -> Found<'_> {
        let (table, version) = (self.tables.get_or_default(), sentinel.rules_version());
        let kept =
            Ref::filter_map(table.borrow(), |table| table.get(&*naming.name).filter(|route| route.version >= version));
        kept.ok().map_or_else(|| self.add(table, sentinel, version, naming), Found::Kept)
    }

    #[cold]
    fn add<'a>(&self, table: &'a Table, sentinel: &Sentinel, version: u64, naming: &Naming<'_>) -> Found<'a> {
        let (name, route) = (&*naming.name, Route::new(sentinel, self.plan(sentinel, version), naming));
        // The table is in use if one of the application's functions has sent a request through the Layer.
        let Ok(mut routes) = table.try_borrow_mut() else { return Found::Loose(Box::new(route)) };
        // Routes of older rules would keep those rules alive.
        if routes.values().next().is_some_and(|other| other.version < route.version) {
            routes.clear();
        }
        if routes.len() >= MAX_ROUTES {
            return Found::Loose(Box::new(route));
        }
        routes.insert(name.into(), route);
        drop(routes);
        Found::Kept(Ref::map(table.borrow(), |routes| &routes[name]))
    }

    fn plan(&self, sentinel: &Sentinel, version: u64) -> Arc<Plan> {
        match self.plan.load_full() {
            Some(plan) if plan.version >= version => plan,
            old => {
                let plan = Arc::new(Plan::new(sentinel, version, old.as_deref()));
                self.plan.store(Some(plan.clone()));
                plan
            }
        }
    }
}

impl Deref for Found<'_> {
    type Target = Route;

    #[inline(always)]
    fn deref(&self) -> &Route {
        match self {
            Self::Kept(route) => route,
            Self::Loose(route) => route,
        }
    }
}

impl Route {
    fn new(sentinel: &Sentinel, plan: Arc<Plan>, naming: &Naming<'_>) -> Self {
        let (route, name) = (&*naming.name, |name: &str| plan.name(sentinel, name, naming.resource_type));
        let by_method = plan.methods(route).iter().map(|method| (method.clone(), name(&format!("{method}:{route}"))));
        let (own, by_method) = (name(route), by_method.collect::<Vec<_>>());
        let is_plain = own.is_plain() && by_method.is_empty() && !plan.has_groups();
        Self { version: plan.version, is_plain, own, by_method, plan }
    }

    /// Visits the names that a request enters beside the route's own. Without a `path`, it is in no API group.
    #[inline]
    pub(super) fn visit_further<'a, 'p>(
        &'a self,
        method: &Method,
        path: Option<impl FnOnce() -> &'p str>,
        mut visit: impl FnMut(&'a Name),
    ) {
        // HEAD runs the handler of GET.
        let applies = |named: &Method| named == method || named == Method::GET && method == Method::HEAD;
        self.by_method.iter().filter(|(named, _)| applies(named)).for_each(|(_, name)| visit(name));
        if let Some(path) = path.filter(|_| self.plan.has_groups()) {
            self.plan.visit_groups(path(), visit);
        }
    }
}

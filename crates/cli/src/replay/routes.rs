//! Names a logged request as the Layer would have, with the rules' templates in place of the application's router.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use tower_sentinel_core::{
    Arg, Rules,
    rules::{Rule, Strategy},
};
use tower_sentinel_layer::{__private::by_value, ApiGroups, UNMATCHED};

use super::access_log::Request;

/// The router has room for no more in one template.
const MAX_PARAMETERS: usize = 25;

pub(super) struct Routes {
    router: matchit::Router<Route>,
    unmatched: Route,
    groups: ApiGroups,
    /// The rules' templates that no router could have beside the others, each with the reason.
    rejected: HashMap<String, String>,
}

struct Route {
    template: String,
    /// Each method that has rules here, with its name, such as `GET:/orders`.
    by_method: Vec<(String, String)>,
}

/// The resources that a request enters, and its arguments.
pub(super) struct Naming<'a> {
    pub(super) own: &'a str,
    pub(super) further: Vec<&'a str>,
    pub(super) args: Vec<Arg<'static>>,
}

impl Routes {
    /// `listed` are routes that the application has, whether or not a rule names them.
    pub(super) fn new(rules: &Rules, listed: &[String]) -> Result<Self, String> {
        let names = names_in(rules);
        let mut by_method = HashMap::<_, Vec<_>>::new();
        for name in &names {
            if let (Some(method), template) = split_method(name) {
                by_method.entry(template).or_default().push((method.to_owned(), name.clone()));
            }
        }

        let (mut router, mut rejected, mut seen) = (matchit::Router::new(), HashMap::new(), HashSet::new());
        let named = names.iter().map(|name| split_method(name).1).filter(|template| template.starts_with('/'));
        for template in listed.iter().map(String::as_str).chain(named).filter(|template| seen.insert(*template)) {
            let route = Route { template: template.into(), by_method: by_method.remove(template).unwrap_or_default() };
            match insert(&mut router, route) {
                Err(cause) if listed.iter().any(|route| route == template) => {
                    return Err(format!("--route {template:?}: {cause}"));
                }
                Err(cause) => drop(rejected.insert(template.to_owned(), cause)),
                Ok(()) => {}
            }
        }
        let unmatched = Route { template: UNMATCHED.into(), by_method: Vec::new() };
        Ok(Self { router, unmatched, groups: ApiGroups::new(&rules.api_groups), rejected })
    }

    /// Why no request can have the resource `name`, if it looks like a route and cannot be one.
    pub(super) fn rejection(&self, name: &str) -> Option<&str> {
        self.rejected.get(split_method(name).1).map(String::as_str)
    }

    pub(super) fn name<'a>(&'a self, request: &'a Request) -> Naming<'a> {
        let (path, method) = (request.path(), request.method.as_str());
        let found = self.router.at(path).ok();
        let route = found.as_ref().map_or(&self.unmatched, |found| found.value);
        let params = found.iter().flat_map(|found| found.params.iter());
        let args = params.map(|(_, value)| by_value(&percent_decode_str(value).decode_utf8_lossy())).collect();
        // HEAD runs the handler of GET.
        let methods = route.by_method.iter().filter(|(named, _)| named == method || named == "GET" && method == "HEAD");
        let further = methods.map(|(_, name)| name.as_str()).chain(self.groups.matching(path)).collect();
        Naming { own: &route.template, further, args }
    }
}

fn insert(router: &mut matchit::Router<Route>, route: Route) -> Result<(), String> {
    if !route.template.starts_with('/') {
        return Err("a route starts with `/`".into());
    }
    if route.template.matches('{').count() > MAX_PARAMETERS {
        return Err(format!("a route has {MAX_PARAMETERS} parameters at most"));
    }
    router.insert(route.template.clone(), route).map_err(|error| match error {
        matchit::InsertError::Conflict { with } => format!("it conflicts with the route {with:?}"),
        error => format!("it is not a valid route template ({error})"),
    })
}

/// The resources and entrances that rules name, other than API groups. Each is listed once.
fn names_in(rules: &Rules) -> Vec<String> {
    let own = rules.iter().filter(|rule| !rule.is_regex()).filter_map(|rule| Rule::resource(&rule).map(String::from));
    let referred = rules.flow.iter().filter_map(|rule| match &rule.strategy {
        Strategy::Relate(name) | Strategy::Chain(name) => Some(name.clone()),
        _ => None,
    });
    let mut seen: HashSet<_> = rules.api_groups.iter().map(|group| group.name.clone()).collect();
    own.chain(referred).filter(|name| seen.insert(name.clone())).collect()
}

/// Takes `GET:/orders` apart.
fn split_method(name: &str) -> (Option<&str>, &str) {
    match name.split_once(':') {
        Some((method, template)) if !method.contains('/') && template.starts_with('/') => (Some(method), template),
        _ => (None, name),
    }
}

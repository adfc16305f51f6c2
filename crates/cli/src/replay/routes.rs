//! Names a logged request as the Layer would have, with the rules' templates in place of the application's router.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use tower_sentinel_core::{
    Arg, Rules,
    rules::{Rule, Strategy},
};
use tower_sentinel_layer::UNMATCHED;

use super::log::Request;

/// The router has room for no more in one template.
const MAX_PARAMETERS: usize = 25;

pub(super) struct Routes {
    /// Each route's value is its template.
    router: matchit::Router<String>,
    /// The rules' templates that no router could have beside the others, each with the reason.
    rejected: HashMap<String, String>,
}

impl Routes {
    /// `listed` are routes that the application has, whether or not a rule names them.
    pub(super) fn new(rules: &Rules, listed: &[String]) -> Result<Self, String> {
        let names = names_in(rules);
        let (mut router, mut rejected, mut seen) = (matchit::Router::new(), HashMap::new(), HashSet::new());
        let named = names.iter().map(|name| without_method(name)).filter(|template| template.starts_with('/'));
        for template in listed.iter().map(String::as_str).chain(named).filter(|template| seen.insert(*template)) {
            match insert(&mut router, template) {
                Err(cause) if listed.iter().any(|route| route == template) => {
                    return Err(format!("--route {template:?}: {cause}"));
                }
                Err(cause) => drop(rejected.insert(template.to_owned(), cause)),
                Ok(()) => {}
            }
        }
        Ok(Self { router, rejected })
    }

    /// Why no request can have the resource `name`, if it looks like a route and cannot be one.
    pub(super) fn rejection(&self, name: &str) -> Option<&str> {
        self.rejected.get(without_method(name)).map(String::as_str)
    }

    /// The request's route, and its arguments.
    pub(super) fn name(&self, request: &Request) -> (&str, Vec<Arg<'static>>) {
        let Ok(found) = self.router.at(request.path()) else { return (UNMATCHED, Vec::new()) };
        let args = found.params.iter().map(|(_, value)| Arg::display(percent_decode_str(value).decode_utf8_lossy()));
        (found.value, args.collect())
    }
}

fn insert(router: &mut matchit::Router<String>, template: &str) -> Result<(), String> {
    if !template.starts_with('/') {
        return Err("a route starts with `/`".into());
    }
    if template.matches('{').count() > MAX_PARAMETERS {
        return Err(format!("a route has {MAX_PARAMETERS} parameters at most"));
    }
    router.insert(template, template.into()).map_err(|error| match error {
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

/// The `/orders` of `GET:/orders`.
fn without_method(name: &str) -> &str {
    let split = name.split_once(':').filter(|(method, template)| !method.contains('/') && template.starts_with('/'));
    split.map_or(name, |(_, template)| template)
}

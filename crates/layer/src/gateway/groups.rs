//! Finding the API groups of a path.

use regex::{Regex, RegexBuilder};
use tower_sentinel_core::rules::{ApiGroup, PathMatch};

use super::spelling::spellings;

/// API groups, compiled for matching paths.
///
/// A path is in a group if any way in which a server might read it is: with percent-encoding decoded, doubled slashes
/// merged, dot segments resolved, or `;` parameters and a final slash dropped.
///
/// ```
/// use tower_sentinel_core::rules::{ApiGroup, PathMatch};
/// use tower_sentinel_layer::ApiGroups;
///
/// let groups = ApiGroups::new(&[ApiGroup::new("admin", [PathMatch::Ant("/admin/**".into())])]);
/// assert!(groups.matching("/shop/..//%61dmin/users").eq(["admin"]));
/// assert_eq!(groups.matching("/administrators").count(), 0);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ApiGroups {
    groups: Vec<(String, Vec<Matcher>)>,
}

#[derive(Clone, Debug)]
enum Matcher {
    Exact(String),
    /// The usual Ant pattern, `/prefix/**`.
    Below(String),
    Regex(Regex),
}

impl ApiGroups {
    /// Compiles `groups`. A regular expression that does not compile, which no loaded rules have, matches nothing.
    pub fn new<'a>(groups: impl IntoIterator<Item = &'a ApiGroup>) -> Self {
        let compile = |group: &ApiGroup| (group.name.clone(), group.paths.iter().filter_map(Matcher::new).collect());
        Self { groups: groups.into_iter().map(compile).collect() }
    }

    /// The names of the groups that `path` is in. It is a request's path as it was sent, without the query.
    pub fn matching<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.positions(path).map(|position| self.groups[position].0.as_str())
    }

    pub(crate) fn positions<'a>(&'a self, path: &'a str) -> impl Iterator<Item = usize> {
        let others = spellings(path);
        (0..self.groups.len()).filter(move |position| {
            let matches = |path: &str| self.groups[*position].1.iter().any(|matcher| matcher.matches(path));
            matches(path) || others.iter().any(|other| matches(other))
        })
    }
}

impl Matcher {
    fn new(path: &PathMatch) -> Option<Self> {
        let is_literal = |text: &str| !text.contains(['*', '?']);
        match path {
            PathMatch::Exact(text) => Some(Self::Exact(text.clone())),
            PathMatch::Ant(pattern) if is_literal(pattern) => Some(Self::Exact(pattern.clone())),
            PathMatch::Ant(pattern) => match pattern.strip_suffix("/**") {
                Some(prefix) if is_literal(prefix) => Some(Self::Below(prefix.into())),
                _ => Self::regex(&ant_to_regex(pattern)),
            },
            PathMatch::Regex(pattern) => Self::regex(pattern),
        }
    }

    fn regex(pattern: &str) -> Option<Self> {
        // An encoded line break must not end `.*`.
        RegexBuilder::new(&format!("^(?:{pattern})$")).dot_matches_new_line(true).build().ok().map(Self::Regex)
    }

    fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(text) => path == text,
            Self::Below(prefix) => {
                path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
            Self::Regex(regex) => regex.is_match(path),
        }
    }
}

fn ant_to_regex(pattern: &str) -> String {
    let segment = |segment: &str| match segment {
        "**" => "(?:/.*)?".to_owned(),
        _ => format!("/{}", regex::escape(segment).replace(r"\*", "[^/]*").replace(r"\?", "[^/]")),
    };
    pattern.strip_prefix('/').unwrap_or(pattern).split('/').map(segment).collect()
}

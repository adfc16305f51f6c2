//! Finding the API groups of a path.

mod spelling;

use std::collections::HashMap;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::literal::Extractor;
use smallvec::SmallVec;

use self::spelling::spellings;
use crate::{ApiGroup, PathMatch, anchored};

/// API groups, compiled for matching paths.
///
/// A path is in a group if any way in which a server might read it is: with percent-encoding decoded, doubled slashes
/// merged, dot segments resolved, or `;` parameters and a final slash dropped.
///
/// ```
/// use tower_sentinel_rules::{ApiGroup, ApiGroups, PathMatch};
///
/// let groups = ApiGroups::new(&[ApiGroup::new("admin", [PathMatch::Ant("/admin/**".into())])]);
/// assert!(groups.matching("/shop/..//%61dmin/users").eq(["admin"]));
/// assert_eq!(groups.matching("/administrators").count(), 0);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ApiGroups {
    names: Vec<String>,
    /// Each matcher with its group's position, under its [stem](Matcher::stem), so that a path meets few of them.
    by_stem: HashMap<Vec<u8>, Vec<(usize, Matcher)>, foldhash::fast::RandomState>,
    longest_stem: usize,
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
        let mut this = Self::default();
        for (position, group) in groups.into_iter().enumerate() {
            this.names.push(group.name.clone());
            for matcher in group.paths.iter().filter_map(Matcher::new) {
                let stem = matcher.stem();
                this.longest_stem = this.longest_stem.max(stem.len());
                this.by_stem.entry(stem).or_default().push((position, matcher));
            }
        }
        this
    }

    /// The names of the groups that `path` is in. It is a request's path as it was sent, without the query.
    pub fn matching<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.positions(path).into_iter().map(|position| self.names[position].as_str())
    }

    /// The positions of those groups, in the order in which they were given.
    pub fn positions(&self, path: &str) -> SmallVec<[usize; 4]> {
        let mut found = SmallVec::new();
        self.find(path, &mut found);
        spellings(path).iter().for_each(|other| self.find(other, &mut found));
        if found.len() > 1 {
            found.sort_unstable();
            found.dedup();
        }
        found
    }

    fn find(&self, path: &str, found: &mut SmallVec<[usize; 4]>) {
        let bytes = path.as_bytes();
        let is_stem = |end: &usize| *end == 0 || bytes.get(*end).is_none_or(|next| *next == b'/');
        for end in (0..=bytes.len().min(self.longest_stem)).filter(is_stem) {
            for (position, matcher) in self.by_stem.get(&bytes[..end]).map_or(&[][..], Vec::as_slice) {
                if matcher.matches(path) {
                    found.push(*position);
                }
            }
        }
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
        RegexBuilder::new(&anchored(pattern)).dot_matches_new_line(true).build().ok().map(Self::Regex)
    }

    /// The whole segments that every matching path starts with.
    fn stem(&self) -> Vec<u8> {
        match self {
            Self::Exact(text) | Self::Below(text) => text.clone().into_bytes(),
            Self::Regex(regex) => {
                let starts = regex_syntax::parse(regex.as_str()).map(|pattern| Extractor::new().extract(&pattern));
                let start = starts.as_ref().ok().and_then(|starts| starts.longest_common_prefix()).unwrap_or_default();
                start[..start.iter().rposition(|byte| *byte == b'/').unwrap_or(0)].to_vec()
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_finds_what_trying_every_matcher_does() {
        let regexes = ["/a/b.*", "/a/(b|c)/d", "/a/b|/x/y", "(?i)/A/b", ".*/d", "/a/?b", "/a(/b)?", "/é/.", ""];
        let ants = ["/**", "/a/**", "/a/*/d", "/**/d", "/a/b", "/a/b*"];
        let paths = regexes.map(|regex| PathMatch::Regex(regex.into())).into_iter();
        let paths: Vec<_> = paths.chain(ants.map(|ant| PathMatch::Ant(ant.into()))).collect();
        let groups: Vec<_> = paths.iter().map(|path| ApiGroup::new("group", [path.clone()])).collect();
        let groups = ApiGroups::new(&groups);
        for path in ["/", "/a", "/ab", "/a/b", "/A/B", "/a/bc", "/a/c/d", "/a/b/d", "/x/y", "/é/é", "/d", "*"] {
            let matches = |position: &usize| Matcher::new(&paths[*position]).unwrap().matches(path);
            let mut found = SmallVec::new();
            groups.find(path, &mut found);
            found.sort_unstable();
            assert_eq!(found.to_vec(), (0..paths.len()).filter(matches).collect::<Vec<_>>(), "{path}");
        }
    }
}

//! Finding the API groups of a path.

mod spelling;

use std::collections::HashMap;

use smallvec::SmallVec;

use self::spelling::spellings;
use crate::{ApiGroup, PathMatch, Pattern, PatternSet};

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
    /// The paths that need no pattern, with their groups' positions.
    plain: HashMap<Box<[u8]>, Vec<(usize, Extent)>, foldhash::fast::RandomState>,
    longest_plain: usize,
    patterns: PatternSet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Extent {
    Itself,
    /// The usual Ant pattern, `/prefix/**`.
    AndBelow,
}

impl ApiGroups {
    /// Compiles `groups`. A pattern that does not compile, which no loaded rules have, matches nothing.
    pub fn new<'a>(groups: impl IntoIterator<Item = &'a ApiGroup>) -> Self {
        let (mut this, mut patterns) = (Self::default(), Vec::new());
        for (position, group) in groups.into_iter().enumerate() {
            this.names.push(group.name.clone());
            for path in &group.paths {
                if let Some(syntax) = path.syntax() {
                    patterns.extend(Pattern::new(syntax, path.text()).ok().map(|pattern| (position, pattern)));
                    continue;
                }
                let (text, extent) = match path {
                    PathMatch::Ant(text) if let Some(prefix) = text.strip_suffix("/**") => (prefix, Extent::AndBelow),
                    _ => (path.text(), Extent::Itself),
                };
                this.longest_plain = this.longest_plain.max(text.len());
                this.plain.entry(text.as_bytes().into()).or_default().push((position, extent));
            }
        }
        Self { patterns: patterns.into_iter().collect(), ..this }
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
        let ends_segment = |end: &usize| bytes.get(*end).is_none_or(|next| *next == b'/');
        for end in (0..=bytes.len().min(self.longest_plain)).filter(ends_segment) {
            for &(position, extent) in self.plain.get(&bytes[..end]).into_iter().flatten() {
                if extent == Extent::AndBelow || end == bytes.len() {
                    found.push(position);
                }
            }
        }
        found.extend(self.patterns.matching(path));
    }
}

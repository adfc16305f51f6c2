//! Finds which of many patterns match a text.
//!
//! One automaton for them all would be rebuilt by every edit, and each thread would then fill a large cache inside a
//! request. Here each pattern keeps its own, and one pass over the text picks the few whose fixed text it contains.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use aho_corasick::AhoCorasick;
use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::{
    Pattern,
    literals::{AnyOf, shortest},
};

/// Patterns that are matched together. Collect it from pairs of a number and a pattern.
#[derive(Clone, Debug, Default)]
pub struct PatternSet {
    /// Each different pattern, with the numbers that it was given.
    members: Vec<(Pattern, Vec<usize>)>,
    finder: Option<AhoCorasick>,
    /// The members to try when `finder` finds each of its texts.
    by_text: Vec<Vec<usize>>,
    always_tried: Vec<usize>,
}

impl PatternSet {
    /// The numbers of the patterns that match `text`, in rising order.
    pub fn matching(&self, text: &str) -> SmallVec<[usize; 4]> {
        if self.members.is_empty() {
            return SmallVec::new();
        }
        let mut found = SmallVec::<[usize; 8]>::new();
        for hit in self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(text)) {
            if let Err(place) = found.binary_search(&hit.pattern().as_usize()) {
                found.insert(place, hit.pattern().as_usize());
            }
        }
        let mut numbers = SmallVec::new();
        for &member in found.iter().flat_map(|&text| &self.by_text[text]).chain(&self.always_tried) {
            let (pattern, given) = &self.members[member];
            if pattern.matches(text) {
                numbers.extend_from_slice(given);
            }
        }
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }
}

impl FromIterator<(usize, Pattern)> for PatternSet {
    fn from_iter<I: IntoIterator<Item = (usize, Pattern)>>(patterns: I) -> Self {
        let (mut members, mut places) = (Vec::new(), HashMap::<_, _, RandomState>::default());
        for (number, pattern) in patterns {
            let place = *places.entry(Arc::as_ptr(&pattern.0)).or_insert_with(|| {
                members.push((pattern, Vec::new()));
                members.len() - 1
            });
            members[place].1.push(number);
        }

        let mut users = HashMap::<&[u8], usize, RandomState>::default();
        for text in members.iter().flat_map(|(pattern, _)| pattern.0.required.iter().flatten()) {
            *users.entry(text).or_default() += 1;
        }
        // Each pattern is filed under the text that the fewest others need.
        let rank = |texts: &&AnyOf| (texts.iter().map(|text| users[&**text]).max(), Reverse(shortest(texts)));
        let (mut filed, mut always_tried) = (HashMap::<&[u8], Vec<usize>, RandomState>::default(), Vec::new());
        for (member, (pattern, _)) in members.iter().enumerate() {
            match pattern.0.required.iter().min_by_key(rank) {
                Some(texts) => texts.iter().for_each(|text| filed.entry(text).or_default().push(member)),
                None => always_tried.push(member),
            }
        }
        let (texts, by_text): (Vec<_>, Vec<_>) = filed.into_iter().unzip();
        // Names are short, so a prefilter would not repay its start.
        let build = || AhoCorasick::builder().ascii_case_insensitive(true).prefilter(false).build(&texts).ok();
        let finder = (!texts.is_empty()).then(build).flatten();
        if finder.is_none() {
            always_tried = (0..members.len()).collect();
        }
        Self { members, finder, by_text, always_tried }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Syntax, *};

    #[test]
    fn the_index_finds_what_trying_every_pattern_does() {
        let long = "/long".repeat(20);
        let texts = [
            "/a/b.*",
            "/a/(b|c)/d",
            "/a/b|/x/y",
            "(?i)/A/b",
            ".*/d",
            "/a/?b",
            "/a(/b)?",
            "/é/.",
            "",
            "/a/b.*",
            ".+",
            "(/a|.)b",
            "(/a)+",
            "(/a)*/d",
            "/[Aa]/[Bc]",
            "(?iu)/É/É",
            "/A/B",
            &long,
        ];
        let patterns = texts.map(|text| Pattern::new(Syntax::Regex, text).unwrap());
        let set: PatternSet = patterns.iter().cloned().enumerate().collect();
        for name in ["", "/a", "/ab", "xb", "/a/b", "/A/B", "/a/c", "/a/c/d", "/a/a/d", "/x/y", "/é/é", "/d", &long] {
            let expected: Vec<_> = (0..patterns.len()).filter(|&number| patterns[number].matches(name)).collect();
            assert_eq!(set.matching(name).to_vec(), expected, "{name}");
        }
    }
}

//! Logs each warning once, however often its rule is read and loaded.

use std::{collections::HashSet, fmt};

use crate::{
    Pattern, RuleError, RuleKind, Rules,
    format::{MAX_WARNINGS, Reading},
    lint,
    pattern::compile_all,
};

/// What reading and validating have found out about a rule set. It is no part of the set's value.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    /// Held so that loading need not compile them again.
    pub(crate) patterns: Vec<Pattern>,
    /// Those of the document that the rules were read from, which know their lines.
    pub(crate) warnings: Vec<RuleError>,
    pub(crate) are_logged: bool,
}

impl PartialEq for Findings {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// The warnings that have been given about the rules in force. An engine keeps one from load to load.
#[derive(Debug, Default)]
pub struct Warned(HashSet<RuleError>);

impl Warned {
    /// Validates `rules`, in which those of the `replaced` kinds are new, and finds the warnings not yet given.
    ///
    /// [`Reading::logged`] logs them.
    pub fn review(&mut self, mut rules: Rules, replaced: &[RuleKind]) -> Result<Reading, RuleError> {
        rules.findings.patterns = compile_all(&rules)?;
        let mut found = std::mem::take(&mut rules.findings.warnings);
        let already_logged = if rules.findings.are_logged { found.len() } else { 0 };
        let mut linted = Vec::new();
        lint::lint(&rules, &mut linted);
        lint::lint_paths(&rules, &mut linted);
        let rules = rules.validated()?;

        let from_document: HashSet<_> = found.iter().map(RuleError::gist).collect();
        found.extend(linted.into_iter().filter(|warning| !from_document.contains(&warning.gist())));
        found.truncate(MAX_WARNINGS);
        let current: HashSet<_> = found.iter().map(RuleError::gist).collect();
        let unlogged = found.into_iter().skip(already_logged);
        let warnings = unlogged.filter(|warning| !self.0.contains(&warning.gist())).collect();
        self.0.retain(|old| old.kind().is_some_and(|kind| !replaced.contains(&kind)));
        self.0.extend(current);
        Ok(Reading { rules, warnings })
    }
}

//! Compiles all the patterns of a rule set, within the limits on their number and their cost.

use std::collections::HashSet;

use foldhash::fast::RandomState;

use super::{Pattern, Syntax};
use crate::{RuleError, RuleKind, Rules};

const MAX_PATTERNS: usize = 20_000;
const MAX_TOTAL_COST: usize = 128 << 20;

/// A pattern, and where it stands.
struct Use<'a> {
    syntax: Syntax,
    text: &'a str,
    kind: RuleKind,
    index: usize,
    resource: &'a str,
    /// Its position in an API group.
    path: usize,
}

/// Compiles each different pattern of `rules`. An error names the first rule that has the pattern.
pub(crate) fn compile_all(rules: &Rules) -> Result<Vec<Pattern>, RuleError> {
    let mut seen = HashSet::<_, RandomState>::default();

    let distinct: Vec<_> =
        uses(rules).filter(|used| seen.insert((used.syntax, used.text))).take(MAX_PATTERNS + 1).collect();
    if let Some(extra) = distinct.get(MAX_PATTERNS) {
        return Err(extra.error(format!("is past the limit of {MAX_PATTERNS} different patterns")));
    }
    let mut total = 0;
    let compile = |used: &Use<'_>| {
        let pattern = Pattern::new(used.syntax, used.text).map_err(|message| used.error(message))?;
        total += pattern.0.cost;
        if total > MAX_TOTAL_COST {
            let limit = MAX_TOTAL_COST >> 20;
            return Err(used.error(format!("takes the compiled patterns past their limit of {limit} MiB in all")));
        }
        Ok(pattern)
    };
    distinct.iter().map(compile).collect()
}

fn uses(rules: &Rules) -> impl Iterator<Item = Use<'_>> {
    fn of<'a, R>(
        kind: RuleKind,
        rules: &'a [R],
        regex: impl Fn(&'a R) -> Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = Use<'a>> {
        rules.iter().enumerate().filter_map(move |(index, rule)| {
            regex(rule).map(|(resource, text)| Use { syntax: Syntax::Regex, text, kind, index, resource, path: 0 })
        })
    }
    let paths = rules.api_groups.iter().enumerate().flat_map(|(index, group)| {
        group.paths.iter().enumerate().filter_map(move |(path, test)| {
            let (kind, resource) = (RuleKind::ApiGroup, &*group.name);
            Some(Use { syntax: test.syntax()?, text: test.text(), kind, index, resource, path })
        })
    });
    let name = |regex: bool, resource| regex.then_some((resource, resource));
    of(RuleKind::Flow, &rules.flow, move |rule| name(rule.regex, &*rule.resource))
        .chain(of(RuleKind::Degrade, &rules.degrade, move |rule| name(rule.regex, &rule.resource)))
        .chain(of(RuleKind::Authority, &rules.authority, move |rule| name(rule.regex, &rule.resource)))
        .chain(of(RuleKind::ParamFlow, &rules.param_flow, move |rule| name(rule.regex, &rule.resource)))
        .chain(of(RuleKind::GatewayFlow, &rules.gateway_flow, |rule| {
            Some((&rule.resource, rule.key.as_ref()?.pattern.as_ref()?.regex()?))
        }))
        .chain(paths)
}

impl Use<'_> {
    fn error(&self, message: String) -> RuleError {
        let field = match self.kind {
            RuleKind::ApiGroup => format!("predicateItems[{}].pattern", self.path),
            RuleKind::GatewayFlow => "paramItem.pattern".into(),
            _ => "resource".into(),
        };
        RuleError::at_field(field, message).in_rule(self.kind, self.index, Some(self.resource))
    }
}

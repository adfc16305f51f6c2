//! What a replay found, as JSON or as text.

use std::{cmp::Reverse, collections::HashMap, fmt, time::Duration};

use serde::Serialize;
use tower_sentinel_core::{Rules, rules::Rule};
use tower_sentinel_layer::UNMATCHED;

use super::{
    blind_spots::Evidence,
    counters::{Counts, Row, RuleCounters},
    log::Contents,
    player::Player,
    record::Millis,
    records::{BadLine, Skipped},
};

const ORIGINS_SHOWN: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    calls: u64,
    #[serde(flatten)]
    total: Counts,
    duration_ms: Millis,
    longest_wait_ms: Millis,
    late_lines: u64,
    #[serde(flatten)]
    skipped: Skipped,
    resources: Vec<ResourceLine>,
    rules: Vec<RuleLine>,
    most_blocked_origins: Vec<OriginLine>,
    origins_are_approximate: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceLine {
    resource: String,
    #[serde(flatten)]
    counts: Counts,
    rules: Vec<RuleShare>,
}

#[derive(Serialize)]
struct RuleShare {
    rule: String,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RuleLine {
    rule: String,
    kind: &'static str,
    resource: Option<String>,
    id: Option<String>,
    shadow: bool,
    met: bool,
    #[serde(flatten)]
    counts: Counts,
    would_block: u64,
    cannot_judge: Option<String>,
}

#[derive(Serialize)]
struct OriginLine {
    origin: String,
    blocked: u64,
}

impl Report {
    /// `rules` are those of the file, some of which the player may not have loaded.
    pub(super) fn new(
        player: &Player,
        rules: &Rules,
        log: Option<&Contents>,
        late_lines: u64,
        skipped: Skipped,
    ) -> Self {
        let counters = &player.counters;
        let mut resources: Vec<_> = counters.rows.iter().map(|row| ResourceLine::new(row, &counters.rules)).collect();
        resources
            .sort_by_cached_key(|line| (Reverse((line.counts.blocked, line.counts.calls())), line.resource.clone()));
        let origins = counters.most_blocked(ORIGINS_SHOWN).into_iter();
        Self {
            calls: counters.total.calls(),
            total: counters.total,
            duration_ms: counters.period.map_or(0, |(first, last)| last - first),
            longest_wait_ms: counters.longest_wait,
            late_lines,
            skipped,
            resources,
            rules: RuleLine::all(player, rules, log),
            most_blocked_origins: origins
                .map(|(name, blocked)| OriginLine { origin: name.to_string(), blocked })
                .collect(),
            origins_are_approximate: counters.origins_are_approximate,
        }
    }

    /// What a reader of the decisions alone should know about them.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let blind = self.blind_spots().map(|line| format!("cannot judge the {line}"));
        blind.chain(self.notes())
    }

    fn blind_spots(&self) -> impl Iterator<Item = String> {
        self.rules.iter().filter_map(|line| Some(format!("{} ({})", line.rule, line.cannot_judge.as_ref()?)))
    }

    /// What was wrong with the input.
    fn notes(&self) -> impl Iterator<Item = String> {
        let Skipped { skipped_lines, first_skipped, input_is_cut } = &self.skipped;
        let skipped = first_skipped.as_ref().map(|BadLine { line, cause }| {
            format!("bad lines skipped: {skipped_lines} (the first is line {line}: {cause})")
        });
        let cut = input_is_cut.then(|| "the gzip data is cut short, so the end of the input is missing".into());
        let late = (self.late_lines > 0)
            .then(|| format!("lines too far out of order, replayed where they stood: {}", self.late_lines));
        [skipped, cut, late].into_iter().flatten()
    }
}

impl ResourceLine {
    fn new(row: &Row, known: &RuleCounters) -> Self {
        let rules = row.rules.iter().map(|(rule, counts)| (&known.all[*rule].0, *counts));
        let rules = rules.filter(|(rule, _)| !rule.is_shadow());
        let mut rules: Vec<_> = rules.map(|(rule, counts)| RuleShare { rule: rule.to_string(), counts }).collect();
        rules.sort_by_key(|share| Reverse(share.counts.blocked));
        Self { resource: row.resource.name().into(), counts: row.counts, rules }
    }
}

impl RuleLine {
    fn all(player: &Player, rules: &Rules, log: Option<&Contents>) -> Vec<Self> {
        let Player { sentinel, routes, counters, .. } = player;
        let (has_response_times, has_unmatched_requests) =
            (counters.has_response_times, counters.has_calls_of(UNMATCHED));
        let evidence = Evidence { log, has_response_times, has_unmatched_requests, routes };
        let statuses = sentinel.rule_statuses();
        let statuses: HashMap<_, _> = statuses.iter().map(|status| (identity(&status.rule), status)).collect();
        let counts: HashMap<_, _> = counters.rules.all.iter().map(|(rule, counts)| (identity(rule), *counts)).collect();
        let line = |rule: Rule| {
            let identity = identity(&rule);
            let status = statuses.get(&identity);
            Self {
                rule: rule.to_string(),
                kind: rule.kind().as_str(),
                resource: rule.resource().map(Into::into),
                id: rule.id().map(Into::into),
                shadow: rule.is_shadow(),
                met: status.is_some_and(|status| status.met),
                counts: counts.get(&identity).copied().unwrap_or_default(),
                would_block: status.map_or(0, |status| status.would_block),
                cannot_judge: evidence.blind_spot(&rule),
            }
        };
        rules.iter().map(line).collect()
    }
}

/// A key that is the same for a rule of the file and for that rule as it was played.
fn identity(rule: &Rule) -> String {
    let mut rule = rule.clone();
    if let Rule::System(system) = &mut rule {
        system.adaptive = false;
    }
    format!("{rule:?}")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Counts { passed, queued, blocked }, calls) = (self.total, self.calls);
        let (plural, period) = (if calls == 1 { "" } else { "s" }, Duration::from_millis(self.duration_ms));
        let share = 100.0 * blocked as f64 / calls.max(1) as f64;
        writeln!(
            f,
            "{calls} call{plural} in {period:?}: {passed} passed, {queued} queued, {blocked} blocked ({share:.1}%)"
        )?;
        if queued > 0 {
            writeln!(f, "the longest wait was {:?}", Duration::from_millis(self.longest_wait_ms))?;
        }
        self.notes().try_for_each(|note| writeln!(f, "{note}"))?;

        let width = calls.to_string().len().max("blocked".len());
        let columns =
            |Counts { passed, queued, blocked }| format!("{passed:width$}  {queued:width$}  {blocked:width$}");
        let resources = self.resources.iter().flat_map(|line| {
            let rules = line.rules.iter().map(|share| format!("{}    under the {}", columns(share.counts), share.rule));
            std::iter::once(format!("{}  {}", columns(line.counts), line.resource.escape_debug())).chain(rules)
        });
        section(f, &format!("{:>width$}  {:>width$}  {:>width$}  resource", "passed", "queued", "blocked"), resources)?;

        let shadows = self.rules.iter().filter(|line| line.shadow && line.met);
        let shadows = shadows.map(|line| format!("{:width$}  {}", line.would_block, line.rule));
        section(f, "Shadow rules would have blocked:", shadows)?;

        let origins = self.most_blocked_origins.iter();
        let origins = origins.map(|line| format!("{:width$}  {}", line.blocked, line.origin.escape_debug()));
        let caveat = if self.origins_are_approximate { " (of so many that these counts may be low)" } else { "" };
        section(f, &format!("Most-blocked origins{caveat}:"), origins)?;

        let unmet = self.rules.iter().filter(|line| !line.met && line.cannot_judge.is_none());
        section(f, "Rules that met no call:", unmet.map(|line| format!("  {}", line.rule)))?;
        section(f, "Rules that this replay cannot judge:", self.blind_spots().map(|line| format!("  {line}")))
    }
}

/// Writes nothing if there are no `lines`.
fn section(f: &mut fmt::Formatter<'_>, heading: &str, lines: impl Iterator<Item = String>) -> fmt::Result {
    let mut lines = lines.peekable();
    if lines.peek().is_some() {
        writeln!(f, "\n{heading}")?;
    }
    lines.try_for_each(|line| writeln!(f, "{line}"))
}

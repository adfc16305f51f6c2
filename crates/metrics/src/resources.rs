//! The metrics of each resource.

use tower_sentinel_core::{
    AdaptiveLimit, BlockKind, BreakerState, CircuitBreaker, Latency, NodeStats, Resource, ResourceSnapshot, Sentinel,
    outlier::EndpointStatus, rules::Rule,
};

use crate::series::{Exposition, Family, Label, label};

/// One reading of a resource, from which all its samples come, so that they agree.
struct Row {
    label: Label,
    snapshot: ResourceSnapshot,
    breakers: Vec<CircuitBreaker>,
    endpoints: Vec<EndpointStatus>,
    adaptive: Option<AdaptiveLimit>,
    /// The kind of each of its rules, and whether that is a shadow rule.
    rules: Vec<(&'static str, bool)>,
}

impl Row {
    fn read(resource: &Resource) -> Self {
        let kind = |rule: &Rule| (rule.kind().as_str(), rule.is_shadow());
        Self {
            label: label("resource", resource.name()),
            snapshot: resource.snapshot(),
            breakers: resource.breakers(),
            endpoints: resource.endpoints(),
            adaptive: resource.adaptive_limit(),
            rules: resource.rules().iter().map(|rule| kind(rule)).collect(),
        }
    }
}

pub(crate) fn write(out: &mut Exposition<'_>, sentinel: &Sentinel) {
    let mut resources = sentinel.resources();
    // Overflows of different patterns can spell one name, and a repeated series would spoil the scrape.
    resources.dedup_by(|a, b| a.name() == b.name());
    let rows: Vec<_> = resources.iter().map(Row::read).collect();

    let each = |mut family: Family<'_>, value: fn(&NodeStats) -> u64| {
        rows.iter().for_each(|row| family.sample(&[&row.label], value(&row.snapshot.stats)));
    };
    each(out.counter("sentinel_passed_total", "Calls admitted."), |stats| stats.total.passed);
    each(out.counter("sentinel_errors_total", "Admitted calls that failed."), |stats| stats.total.errors);
    each(out.counter("sentinel_cancelled_total", "Admitted calls dropped early."), |stats| stats.total.cancelled);
    each(out.gauge("sentinel_in_flight", "Calls running now."), |stats| stats.in_flight);

    by_kind(out.counter("sentinel_blocked_total", "Calls refused, by the kind of rule."), &rows, false);
    by_kind(out.counter("sentinel_would_block_total", "Calls that shadow rules would have refused."), &rows, true);
    latency(out.histogram("sentinel_latency_seconds", "Response times of completed calls, without queueing."), &rows);

    // A reload can remove a resource, so a sum over them would be a counter that falls.
    let mut overflows =
        out.counter("sentinel_origin_overflows_total", "Calls whose origin was beyond the cap on origin statistics.");
    for row in rows.iter().filter(|row| row.snapshot.origin_overflows > 0) {
        overflows.sample(&[&row.label], row.snapshot.origin_overflows);
    }

    let state = out.gauge("sentinel_breaker_state", "0 closed, 1 half-open, 2 open.");
    by_breaker(state, &rows, |breaker| match breaker.state() {
        BreakerState::Closed => 0,
        BreakerState::HalfOpen => 1,
        BreakerState::Open => 2,
    });
    let forced = out.gauge("sentinel_breaker_forced", "1 while an operator holds the breaker in its state.");
    by_breaker(forced, &rows, |breaker| breaker.is_forced().into());
    let mut paused =
        out.gauge("sentinel_paused", "1 while calls are refused because the upstream has asked for a pause.");
    for row in rows.iter().filter(|row| !row.breakers.is_empty()) {
        paused.sample(&[&row.label], u64::from(row.breakers.iter().any(|breaker| breaker.paused_for().is_some())));
    }

    let ejected = out.gauge("sentinel_endpoint_ejected", "1 while the endpoint is ejected.");
    by_endpoint(ejected, &rows, |pools| pools.iter().any(|endpoint| endpoint.is_ejected).into());
    let ejections = out.counter("sentinel_endpoint_ejections_total", "Times that the endpoint was ejected.");
    by_endpoint(ejections, &rows, |pools| pools.iter().map(|endpoint| endpoint.ejections).sum());

    let adaptive = |mut family: Family<'_>, value: fn(&AdaptiveLimit) -> Option<u64>| {
        let values = rows.iter().filter_map(|row| Some((row, value(row.adaptive.as_ref()?)?)));
        values.for_each(|(row, value)| family.sample(&[&row.label], value));
    };
    let limit =
        out.gauge("sentinel_adaptive_limit", "The most calls that may run at once. Absent while there is none.");
    adaptive(limit, |state| state.limit.map(u64::from));
    let waiting = out.gauge("sentinel_adaptive_waiting", "Calls waiting for a slot under the adaptive limit.");
    adaptive(waiting, |state| Some(state.waiting as u64));
}

/// A series starts at zero when its rule is loaded, so that `rate()` sees the first refusals.
fn by_kind(mut family: Family<'_>, rows: &[Row], shadow: bool) {
    let kinds: Vec<_> = BlockKind::ALL.iter().map(|&kind| (kind, label("kind", kind.as_str()))).collect();
    for row in rows {
        for (kind, kind_label) in &kinds {
            let count = if shadow { row.snapshot.would_block(*kind) } else { row.snapshot.blocked_by(*kind) };
            if count > 0 || row.rules.contains(&(kind.as_str(), shadow)) {
                family.sample(&[&row.label, kind_label], count);
            }
        }
    }
}

fn latency(mut family: Family<'_>, rows: &[Row]) {
    let empty = Latency::default();
    let bounds = empty.buckets().map(|(bound, _)| bound.map(|bound| bound.as_secs_f64().to_string()));
    let bounds: Vec<_> = bounds.map(|bound| label("le", bound.as_deref().unwrap_or("+Inf"))).collect();
    for row in rows {
        let mut calls = 0;
        for (bound, (_, count)) in bounds.iter().zip(row.snapshot.latency().buckets()) {
            calls += count;
            family.suffixed("_bucket", &[&row.label, bound], calls);
        }
        family.suffixed("_sum", &[&row.label], row.snapshot.stats.total.total_rt().as_secs_f64());
        family.suffixed("_count", &[&row.label], calls);
    }
}

fn by_breaker(mut family: Family<'_>, rows: &[Row], value: fn(&CircuitBreaker) -> u64) {
    for row in rows {
        for (index, breaker) in row.breakers.iter().enumerate() {
            let shadow = label("shadow", if breaker.rule().shadow { "true" } else { "false" });
            family.sample(&[&row.label, &label("breaker", &index.to_string()), &shadow], value(breaker));
        }
    }
}

/// An endpoint that is in several of a resource's pools is one series.
fn by_endpoint(mut family: Family<'_>, rows: &[Row], value: fn(&[EndpointStatus]) -> u64) {
    for row in rows {
        for pools in row.endpoints.chunk_by(|a, b| a.name == b.name) {
            family.sample(&[&row.label, &label("endpoint", &pools[0].name)], value(pools));
        }
    }
}

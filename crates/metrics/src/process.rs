//! The metrics of the whole `Sentinel`.

use tower_sentinel_core::{Sentinel, cluster::ClusterState, rules::RuleKind};

use crate::series::{Exposition, label};

pub(crate) fn write(out: &mut Exposition<'_>, sentinel: &Sentinel) {
    out.gauge("sentinel_enabled", "1 while rules are enforced, 0 while the switch is off.")
        .sample(&[], u64::from(sentinel.is_enabled()));

    let mut family = out.gauge("sentinel_rules", "Rules in force.");
    for &kind in RuleKind::ALL {
        family.sample(&[&label("kind", kind.as_str())], sentinel.rule_count(&[kind]) as u64);
    }

    let health = sentinel.health();
    out.counter("sentinel_reload_failures_total", "Rule reloads that failed and left the old rules in force.")
        .sample(&[], health.reload_failures);
    out.counter("sentinel_resource_overflows_total", "Look-ups of a resource name beyond the cap.")
        .sample(&[], health.resource_overflows);
    out.counter("sentinel_key_evictions_total", "Origins or values forgotten because a rule had too many.")
        .sample(&[], health.key_evictions);

    let mut delay = out
        .gauge("sentinel_scheduling_delay_seconds", "The longest wait in the runtime's run queue in the last second.");
    sentinel.scheduling_delay().into_iter().for_each(|longest| delay.sample(&[], longest.as_secs_f64()));
    cluster(out, sentinel);
}

fn cluster(out: &mut Exposition<'_>, sentinel: &Sentinel) {
    let cluster = sentinel.cluster_status();
    let mut family =
        out.gauge("sentinel_cluster_state", "1 for the way that rules in cluster mode are being enforced.");
    for &state in ClusterState::ALL {
        family.sample(&[&label("state", state.as_str())], u64::from(state == cluster.state));
    }
    out.gauge("sentinel_cluster_replicas", "Live replicas, this one included, as last known.")
        .sample(&[], u64::from(cluster.replicas));
    out.counter("sentinel_cluster_round_trips_total", "Batches of requests sent to the token service.")
        .sample(&[], cluster.round_trips);
    out.counter("sentinel_cluster_fallbacks_total", "Checks decided locally because the token service did not answer.")
        .sample(&[], cluster.fallbacks);
    out.counter("sentinel_cluster_shed_total", "Calls that waited too long in the queue for the token service.")
        .sample(&[], cluster.shed);
    out.counter("sentinel_cluster_outages_total", "Times that the token service was lost.")
        .sample(&[], cluster.outages);
}

//! The process as a whole.

use axum::{Json, extract::State, response::Response};
use serde_json::json;
use tower_sentinel_core::{BreakerState, Resource, rules::RuleKind};

use super::{
    Api,
    breakers::shown_state,
    figures::{Limits, Stats, millis, whole_seconds},
};

pub(super) async fn status(State(api): State<Api>) -> Response {
    let saved: Vec<_> = RuleKind::ALL.iter().filter(|&&kind| api.store.saves(kind)).map(|kind| kind.key()).collect();
    let reading = api.reader.read(move |sentinel| {
        let (resources, health, cluster) = (sentinel.resources(), sentinel.health(), sentinel.cluster_status());
        let breakers = resources.iter().flat_map(Resource::breakers).filter(|breaker| !breaker.rule().shadow);
        Json(json!({
            "enabled": sentinel.is_enabled(),
            "resources": resources.len(),
            "rules": sentinel.rule_count(RuleKind::ALL),
            "unmetRules": sentinel.unmet_rules().len(),
            "openBreakers": breakers.filter(|breaker| shown_state(breaker) != BreakerState::Closed).count(),
            "ejectedEndpoints": resources.iter().flat_map(Resource::endpoints).filter(|one| one.is_ejected).count(),
            "savedLists": saved,
            "reloadFailures": health.reload_failures,
            "resourceOverflows": health.resource_overflows,
            "keyEvictions": health.key_evictions,
            "schedulingDelayMs": sentinel.scheduling_delay().map(millis),
            "cluster": { "state": cluster.state.as_str(), "replicas": cluster.replicas },
        }))
    });
    reading.await
}

pub(super) async fn inbound(State(api): State<Api>) -> Response {
    let reading = api.reader.read(|sentinel| {
        Json(json!({
            "stats": Stats::from(sentinel.inbound_stats()),
            "limits": Limits::of(&sentinel.rules_of(&[RuleKind::System]).of_kind(RuleKind::System)),
            "history": whole_seconds(sentinel.inbound_history()),
        }))
    });
    reading.await
}

//! The process, or the fleet, as a whole.

use axum::{Json, extract::State, response::Response};
use serde_json::json;
use tower_sentinel_core::{BreakerState, Resource, rules::RuleKind};
use tower_sentinel_fleet::{Breaker, Fleet};

use super::{
    Api,
    figures::{Limits, Stats, millis, seconds, whole_seconds},
    replicas,
    rules::statuses_in,
    scope::Scope,
};
use crate::problem::Problem;

pub(super) async fn status(State(api): State<Api>, scope: Scope) -> Result<Response, Problem> {
    let saved: Vec<_> = RuleKind::ALL.iter().filter(|&&kind| api.store.saves(kind)).map(|kind| kind.key()).collect();
    let view = scope.view().await?;
    let reading = api.reader.read(move |sentinel| {
        let (health, cluster, view) = (sentinel.health(), sentinel.cluster_status(), view.as_deref());
        let (resources, mut breakers, ejected): (_, Vec<_>, _) = match view.map(|view| &view.sum.resources) {
            Some(rows) => {
                let ejected = rows.iter().flat_map(|row| &row.endpoints).filter(|one| one.ejected > 0).count();
                (rows.len(), rows.iter().flat_map(|row| &row.breakers).cloned().collect(), ejected)
            }
            None => {
                let resources = sentinel.resources();
                let ejected = resources.iter().flat_map(Resource::endpoints).filter(|one| one.is_ejected).count();
                (resources.len(), resources.iter().flat_map(|one| Breaker::of_each(&one.breakers())).collect(), ejected)
            }
        };
        breakers.retain(|breaker| !breaker.shadow);
        let edits = api.store.unsaved_edits();
        Json(json!({
            "instance": api.instance,
            "enabled": view.map_or_else(|| sentinel.is_enabled(), |view| view.sum.enabled),
            "resources": resources,
            "rules": sentinel.rule_count(RuleKind::ALL),
            "unmetRules": statuses_in(sentinel, view).iter().filter(|status| !status.met).count(),
            "openBreakers": breakers.iter().filter(|breaker| breaker.state() != BreakerState::Closed).count(),
            "forcedClosed": breakers.iter().filter(|breaker| breaker.forced_closed > 0).count(),
            "ejectedEndpoints": ejected,
            "savedLists": saved,
            "unsavedEdits": edits.count(),
            "lostEdits": edits.lost,
            "reloadFailures": health.reload_failures,
            "resourceOverflows": health.resource_overflows,
            "keyEvictions": health.key_evictions,
            "schedulingDelayMs": sentinel.scheduling_delay().filter(|_| view.is_none()).map(millis),
            "cluster": { "state": cluster.state.as_str(), "replicas": cluster.replicas },
            "hasFleet": Fleet::of(sentinel).is_some(),
            "fleet": view.map(replicas::overview),
        }))
    });
    Ok(reading.await)
}

pub(super) async fn inbound(State(api): State<Api>, scope: Scope) -> Result<Response, Problem> {
    let view = scope.view().await?;
    let reading = api.reader.read(move |sentinel| {
        let (stats, history) = match &view {
            Some(view) => (Stats::from(view.sum.inbound), seconds(&view.sum.history)),
            None => (sentinel.inbound_stats().into(), whole_seconds(sentinel.inbound_history())),
        };
        let limits = Limits::of(&sentinel.rules_of(&[RuleKind::System]).of_kind(RuleKind::System), view.as_deref());
        Json(json!({"stats": stats, "limits": limits, "history": history}))
    });
    Ok(reading.await)
}

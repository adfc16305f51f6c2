//! What one caller has left, and clearing what it has used.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_sentinel_core::{
    Arg, Call, GatewayRequest, Quota, QuotaError, Sentinel,
    rules::{KeySource, redact},
};

use super::{Api, Peer, find};
use crate::problem::Problem;

/// A key is given as each of this many arguments, so that it meets a rule whatever its `paramIdx`.
const ARGS: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Caller {
    resource: String,
    origin: Option<String>,
    tier: Option<String>,
    /// Its value under param flow and gateway rules.
    key: Option<String>,
}

impl GatewayRequest for Caller {
    fn value(&self, _: &KeySource) -> Arg<'_> {
        self.key.as_ref().map_or_else(Arg::missing, Arg::from)
    }
}

impl Caller {
    fn call(&self, sentinel: &Sentinel) -> Result<Call<'_>, Problem> {
        // Another replica may have served a resource that this one has not.
        let call = if sentinel.has_rule_on(&self.resource) {
            sentinel.call(&self.resource)
        } else {
            find(sentinel, &self.resource)?.call()
        };
        let call =
            call.origin(self.origin.as_deref().unwrap_or_default()).tier(self.tier.as_deref().unwrap_or_default());
        Ok(call.args(self.key.iter().flat_map(|key| [key; ARGS])).request(self))
    }

    async fn quotas(&self, sentinel: &Sentinel) -> Result<Json<Value>, Problem> {
        let row = |quota: &Quota| {
            let (rule, reset_ms) = (quota.rule(), quota.reset.as_millis() as u64);
            json!({
                "list": rule.kind().key(), "rule": rule, "summary": rule.summary().to_string(),
                "limit": quota.limit, "used": quota.used, "remaining": quota.remaining, "resetMs": reset_ms,
            })
        };
        let quotas = self.call(sentinel)?.quotas();
        Ok(Json(json!({ "rows": Vec::from_iter(quotas.await?.iter().map(row)) })))
    }
}

impl From<QuotaError> for Problem {
    fn from(error: QuotaError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

pub(super) async fn read(State(api): State<Api>, Query(caller): Query<Caller>) -> Result<Json<Value>, Problem> {
    caller.quotas(&api.sentinel).await
}

pub(super) async fn reset(
    State(api): State<Api>,
    Peer(peer): Peer,
    Json(caller): Json<Caller>,
) -> Result<Json<Value>, Problem> {
    if [&caller.origin, &caller.key].into_iter().flatten().all(String::is_empty) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "name the caller by its origin or its key"));
    }
    let call = caller.call(&api.sentinel)?;
    call.reset().await?;
    let shown =
        |text: &String| tracing::field::debug(if api.sentinel.logs_callers() { text.clone() } else { redact(text) });
    let (origin, key, peer) =
        (caller.origin.as_ref().map(shown), caller.key.as_ref().map(shown), peer.map(tracing::field::display));
    tracing::info!(target: "tower_sentinel", resource = ?caller.resource, origin, key, peer, "the console reset a quota");
    caller.quotas(&api.sentinel).await
}

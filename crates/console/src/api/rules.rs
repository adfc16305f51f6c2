//! The rule document, and what each rule has seen.

use axum::{
    Json,
    extract::{Query, State},
    http::{
        HeaderMap,
        header::{CONTENT_TYPE, ETAG, IF_MATCH},
    },
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tower_sentinel_core::{
    RuleStatus, Sentinel,
    rules::{
        RuleKind,
        format::{Reading, json_schema, read_json},
    },
};
use tower_sentinel_fleet::View;

use super::{Api, Peer, figures::Described, listing::Listing, replicas::own_rules, scope::Scope};
use crate::{
    problem::{Cause, Problem},
    store::{Change, Outcome, Save, etag},
};

pub(super) async fn get(State(api): State<Api>) -> Response {
    let reading = api.reader.read(|sentinel| {
        let document = sentinel.rules().to_json();
        ([(CONTENT_TYPE, "application/json")], [(ETAG, etag(&document))], document)
    });
    reading.await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    save: Option<bool>,
    #[serde(default)]
    overwrite: bool,
}

#[derive(Serialize)]
struct Applied {
    rules: usize,
    #[serde(flatten)]
    outcome: Outcome,
    warnings: Vec<Cause>,
}

pub(super) async fn put(
    State(api): State<Api>,
    Peer(peer): Peer,
    Query(options): Query<Options>,
    headers: HeaderMap,
    document: String,
) -> Result<impl IntoResponse, Problem> {
    let read = move || read_json(&document, None).map(|reading| (etag(&reading.rules.to_json()), reading));
    let (tag, Reading { rules, warnings, .. }) = spawn_blocking(read).await??;
    let count = rules.len();
    let save = match options.save {
        None => Save::Changed,
        Some(true) => Save::All,
        Some(false) => Save::Nothing,
    };
    let change = Change { rules, if_match: if_match(&headers), save, overwrite: options.overwrite, peer };
    let outcome = api.store.apply(change).await?;
    Ok(([(ETAG, tag)], Json(Applied { rules: count, outcome, warnings: warnings.iter().map(Cause::from).collect() })))
}

/// Reads a document as [`put`] would, and changes nothing.
pub(super) async fn check(State(api): State<Api>, document: String) -> Result<Json<Value>, Problem> {
    let Reading { rules, warnings, .. } = spawn_blocking(move || read_json(&document, None)).await??;
    let consequences = api.store.consequences(rules).await?;
    Ok(Json(json!({"warnings": warnings.iter().map(Cause::from).collect::<Vec<_>>(), "consequences": consequences})))
}

/// The page builds its forms from this.
pub(super) async fn schema() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], json_schema(None))
}

pub(super) async fn sources(State(api): State<Api>) -> Json<Value> {
    Json(json!({"problems": api.store.problems().await}))
}

fn if_match(headers: &HeaderMap) -> Option<Vec<String>> {
    let tags = headers.get_all(IF_MATCH).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    headers.contains_key(IF_MATCH).then(|| tags.map(|tag| tag.trim().to_owned()).collect())
}

#[derive(Deserialize)]
pub(super) struct Filter {
    list: Option<String>,
    met: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    rule: Described,
    met: bool,
    would_block: u64,
}

pub(super) async fn statuses(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
    Query(filter): Query<Filter>,
) -> Result<Response, Problem> {
    let kind: Option<RuleKind> = filter.list.map(|list| list.parse()).transpose()?;
    let view = scope.view().await?;
    let reading = api.reader.read(move |sentinel| {
        let (mut statuses, edits) = (statuses_in(sentinel, view.as_deref()), api.store.unsaved_edits());
        statuses.retain(|RuleStatus { rule, met, .. }| {
            kind.is_none_or(|kind| kind == rule.kind())
                && listing.covers(rule.resource())
                && filter.met.is_none_or(|wanted| wanted == *met)
                && listing.matches(&[rule.resource().unwrap_or_default(), rule.id().unwrap_or_default()])
        });
        listing.page(statuses, |RuleStatus { rule, met, would_block, .. }| Row {
            rule: Described::new(rule, &edits),
            met,
            would_block,
        })
    });
    Ok(reading.await)
}

/// This process's rules, with what they have seen here, and on the replicas of the `fleet` that have the same ones.
pub(super) fn statuses_in(sentinel: &Sentinel, fleet: Option<&View>) -> Vec<RuleStatus> {
    let mut statuses = sentinel.rule_statuses();
    // Just after a reload, the positions in the summaries are those of the old rules.
    let current = |view: &&View| own_rules(view) == Some(&tower_sentinel_fleet::digest(&sentinel.rules().to_json()));
    let Some(view) = fleet.filter(current) else { return statuses };
    let others = view.replicas.iter().filter(|replica| !replica.is_own).map(|replica| &replica.summary);
    for summary in others.filter(|summary| Some(&*summary.rules) == own_rules(view)) {
        for (position, status) in statuses.iter_mut().enumerate() {
            status.met |= summary.has_met(position);
            status.would_block += summary.would_block.get(&(position as u32)).copied().unwrap_or(0);
        }
    }
    statuses
}

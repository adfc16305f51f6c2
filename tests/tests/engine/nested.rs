//! A nested call's refusal, as `run` sees it.

use std::{error::Error, future::ready, io};

use futures::FutureExt;
use tower::BoxError;
use tower_sentinel::{
    AsError, Blocked, BreakerState, ResourceType, RunError,
    rules::{FlowRule, SystemRule},
};

use crate::rig::*;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("busy")]
    Busy(#[from] Blocked),
    #[error("cannot read")]
    Read(#[from] io::Error),
}

/// The state of a breaker around a `run` that ends in what `error` makes of a nested refusal.
fn breaker_after<E: AsError<M>, M>(error: impl FnOnce(Blocked) -> E) -> BreakerState {
    let rig = Rig::new(rules![fuse("outer"), FlowRule::qps("inner", 0)]);
    let work = async { rig.call("inner").try_enter().map(drop).map_err(error) };
    assert!(rig.call("outer").run(work).now_or_never().unwrap().is_err());
    rig.states("outer")[0]
}

#[test]
fn run_around_a_refused_run_is_no_failure() {
    let rig = Rig::new(rules![fuse("outer"), FlowRule::qps("inner", 0)]);
    let (outer, inner) = (rig.resource("outer"), rig.resource("inner"));
    let results = [
        outer.run(inner.run(ready(Ok::<_, ()>(())))).now_or_never().map(|result| result.is_err()),
        outer.run(inner.run(ready(Ok::<_, String>(())))).now_or_never().map(|result| result.is_err()),
        outer.run(outer.run(inner.run(ready(io::Result::Ok(()))))).now_or_never().map(|result| result.is_err()),
        outer
            .call()
            .run_with_timeout(secs(1), inner.run(ready(anyhow::Ok(()))))
            .now_or_never()
            .map(|result| result.is_err()),
    ];
    let total = rig.stats("outer").total;
    assert_eq!((results, total.cancelled, total.errors), ([Some(true); 4], 5, 0));
}

#[test]
fn run_finds_a_refusal_among_the_sources_of_any_error() {
    let states = [
        breaker_after(|blocked| blocked),
        breaker_after(AppError::Busy),
        breaker_after(io::Error::other),
        breaker_after(BoxError::from),
        breaker_after(Box::<dyn Error>::from),
        breaker_after(|blocked| anyhow::Error::from(blocked).context("loading")),
        breaker_after(RunError::<AppError>::Blocked),
        breaker_after(RunError::Inner),
    ];
    assert_eq!(states, [BreakerState::Closed; 8]);
}

#[test]
fn an_error_that_holds_no_refusal_is_a_failure_though_it_follows_one() {
    struct Opaque;
    impl AsError for Opaque {}

    let states = [
        breaker_after(|_| Opaque),
        breaker_after(|blocked| blocked.to_string()),
        breaker_after(|_| io::Error::other("down")),
    ];
    assert_eq!(states, [BreakerState::Open; 3]);
}

#[test]
fn the_source_of_an_inner_error_is_that_errors_own() {
    fn source_of<E: AsError<M> + std::fmt::Debug + std::fmt::Display, M>(error: E) -> Option<String> {
        let error = Rig::new(rules![]).call("r").run(ready(Err::<(), _>(error))).now_or_never()?.unwrap_err();
        (&error as &dyn Error).source().map(ToString::to_string)
    }
    let error = || AppError::Read(io::Error::other("no disk"));
    assert_eq!(RunError::Inner(error()).source().unwrap().to_string(), "no disk");
    let sources = [source_of(error()), source_of(BoxError::from(error())), source_of(anyhow::Error::from(error()))];
    assert_eq!(sources, ["no disk"; 3].map(|text| Some(text.to_owned())));
    assert_eq!(source_of("down"), None);
}

#[test]
fn the_type_of_an_enclosing_resource_changes_no_decision() {
    use axum::{Router, body::Body, extract::Request, routing::get};
    use tower::ServiceExt;

    for resource_type in
        [ResourceType::Common, ResourceType::Web, ResourceType::Rpc, ResourceType::Gateway, ResourceType::Database]
    {
        for name in ["job", "/"] {
            let rig = Rig::new(rules![SystemRule::new().qps(0)]);
            let app = Router::new().route("/", get("ok")).layer(tower_sentinel::axum::SentinelLayer::new(rig.clone()));
            let mut entry = rig.resource(name).with_type(resource_type).call().own_entrance().try_enter().unwrap();
            let response = entry.in_scope(|| app.oneshot(Request::new(Body::empty())).now_or_never());
            assert_eq!(response.unwrap().unwrap().status(), 503, "{resource_type:?}");
        }
    }
}

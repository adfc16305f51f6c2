//! `GuardLayer` around a service that is not HTTP.

use std::future::pending;

use futures::{FutureExt, poll};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_sentinel::{BlockKind, Blocked, Outcome, TimedOut, layer::GuardLayer};

use crate::support::*;

async fn halve(n: u32) -> Result<u32, &'static str> {
    n.is_multiple_of(2).then_some(n / 2).ok_or("odd")
}

fn kind(error: BoxError) -> Option<BlockKind> {
    error.downcast_ref().map(Blocked::kind)
}

#[tokio::test]
async fn errors_open_a_breaker_whose_refusal_is_an_error() {
    let (sentinel, _) = sentinel(&breaker("halve"));
    let inner = GuardLayer::new(sentinel.resource("halve")).layer(service_fn(halve));
    let service = GuardLayer::new(sentinel.resource("outer")).layer(inner);
    assert_eq!(service.clone().oneshot(4).await.unwrap(), 2);
    for _ in 0..3 {
        assert_eq!(service.clone().oneshot(1).await.unwrap_err().to_string(), "odd");
    }
    assert_eq!(kind(service.oneshot(4).await.unwrap_err()), Some(BlockKind::Degrade));
    assert_eq!(sentinel.resource("outer").stats().total.errors, 3, "the refusal is no failure");
}

#[tokio::test]
async fn the_application_can_say_which_results_fail() {
    let (sentinel, _) = sentinel("{}");
    let zero_fails =
        |result: &Result<u32, BoxError>| if matches!(result, Ok(0)) { Outcome::Failure } else { Outcome::Success };
    let service = GuardLayer::new(sentinel.resource("halve")).outcome(zero_fails).layer(service_fn(halve));
    for n in [0, 1, 3] {
        _ = service.clone().oneshot(n).await;
    }
    assert_eq!(sentinel.resource("halve").stats().total.errors, 1);
}

#[tokio::test]
async fn a_request_can_describe_its_call() {
    let (sentinel, _) = sentinel(r#"{"paramFlow": [{"resource": "halve", "paramIdx": 0, "count": 1}]}"#);
    let service = GuardLayer::from_fn(move |n: &u32| sentinel.call("halve").arg(n)).layer(service_fn(halve));
    assert!(service.clone().oneshot(2).await.is_ok() && service.clone().oneshot(4).await.is_ok());
    assert_eq!(kind(service.oneshot(2).await.unwrap_err()), Some(BlockKind::ParamFlow));
}

#[tokio::test]
async fn a_timeout_is_a_failure_and_a_drop_is_a_cancellation() {
    let (sentinel, clock) = sentinel(&concurrency("hang", 1));
    let hang = service_fn(|()| pending::<Result<(), BoxError>>());
    let service = GuardLayer::new(sentinel.resource("hang")).timeout(SECOND).layer(hang);
    assert!(service.clone().oneshot(()).now_or_never().is_none());
    let mut call = service.oneshot(()).boxed();
    assert!(poll!(&mut call).is_pending());
    clock.advance(SECOND);
    assert!(call.await.unwrap_err().is::<TimedOut>());
    let stats = sentinel.resource("hang").stats();
    assert_eq!((stats.in_flight, stats.total.cancelled, stats.total.errors), (0, 1, 1));
}

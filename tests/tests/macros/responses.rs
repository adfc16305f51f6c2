//! Functions that return HTTP responses, and axum handlers.

use std::{future::pending, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{Path, State},
    http::{HeaderMap, Request, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::poll;
use tower::ServiceExt;
use tower_sentinel::{
    Blocked, Rules, Sentinel,
    axum::{Origin, OriginSource, SentinelLayer},
    rules::{FlowRule, KeyedLimit, ParamFlowRule},
    sentinel_resource,
};

use crate::World;

async fn read(response: impl IntoResponse) -> (u16, String) {
    let (head, body) = response.into_response().into_parts();
    (head.status.as_u16(), String::from_utf8(to_bytes(body, 1024).await.unwrap().into()).unwrap())
}

async fn send(app: &Router, path: &str, caller: &str) -> (u16, String) {
    read(app.clone().oneshot(Request::get(path).header("caller", caller).body(Body::empty()).unwrap()).await).await
}

fn behind_layer(world: &World, routes: Router) -> Router {
    routes.layer(SentinelLayer::new(world.sentinel.clone()).origin(OriginSource::header("caller")))
}

#[tokio::test]
async fn a_handler_and_its_block_handler_may_answer_with_different_types() {
    async fn busy(Path(id): Path<u32>, State(_): State<Sentinel>, _: Blocked) -> impl IntoResponse {
        (StatusCode::IM_A_TEAPOT, format!("no {id}"))
    }
    #[sentinel_resource(name = "r", args(id), sentinel = sentinel, block_handler = busy)]
    async fn user(Path(id): Path<u32>, State(sentinel): State<Sentinel>) -> impl IntoResponse {
        Json([id])
    }

    let world = World::new(Rules::new().with(ParamFlowRule::new("r", 0, KeyedLimit::qps(1))));
    let app = Router::new().route("/{id}", get(user)).with_state(world.sentinel.clone());
    assert_eq!(send(&app, "/1", "").await, (200, "[1]".into()));
    assert_eq!(send(&app, "/1", "").await, (418, "no 1".into()));
    assert_eq!(send(&app, "/2", "").await, (200, "[2]".into()));
}

#[tokio::test]
async fn with_no_block_handler_a_block_is_the_default_answer() {
    #[sentinel_resource(name = "r")]
    async fn opaque() -> impl IntoResponse {
        "ok"
    }
    #[sentinel_resource(name = "r")]
    fn sync() -> impl IntoResponse {
        "ok"
    }
    #[sentinel_resource(name = "r")]
    async fn concrete() -> Response {
        "ok".into_response()
    }
    #[sentinel_resource(name = "r")]
    async fn fallible() -> Result<impl IntoResponse, Blocked> {
        Ok("ok")
    }

    for (allowed, status) in [(4, 200), (0, 429)] {
        let routes = Router::new().route("/0", get(opaque)).route("/1", get(concrete)).route("/2", get(fallible));
        let app = behind_layer(&World::allowing(allowed), routes.route("/3", get(async || sync())));
        for path in ["/0", "/1", "/2", "/3"] {
            assert_eq!(send(&app, path, "").await.0, status, "{path}");
        }
    }
}

#[tokio::test]
async fn a_function_called_from_a_handler_has_the_requests_sentinel_and_origin() {
    #[sentinel_resource(name = "r")]
    async fn work() -> Result<(), Blocked> {
        Ok(())
    }

    let world = World::new(Rules::new().with(FlowRule::qps("r", 1).per_origin()));
    let app = behind_layer(&world, Router::new().route("/", get(async |_: Origin| work().await)));
    for (caller, status) in [("ann", 200), ("ann", 429), ("bob", 200)] {
        assert_eq!(send(&app, "/", caller).await.0, status);
    }
    assert_eq!(world.sentinel.resource("r").entrances()["/"].total.passed, 2);
}

#[tokio::test]
async fn only_a_5xx_is_a_failure() {
    #[sentinel_resource(name = "r")]
    async fn opaque(status: StatusCode) -> impl IntoResponse {
        Err::<(), _>((status, [("x-why", "because")], "text"))
    }
    #[sentinel_resource(name = "r", block_handler = |status, _| Err(status))]
    async fn fallible(status: StatusCode) -> Result<(), StatusCode> {
        Err(status)
    }
    #[sentinel_resource(name = "r")]
    async fn wrapped(status: StatusCode) -> Result<Response, Blocked> {
        Ok(status.into_response())
    }
    #[sentinel_resource(name = "r", is_failure = |_| false)]
    async fn wrapped_opaque(status: StatusCode) -> Result<impl IntoResponse, Blocked> {
        Ok(Ok::<_, ()>(status))
    }
    #[sentinel_resource(name = "r")]
    fn wrapped_sync(status: StatusCode) -> anyhow::Result<impl IntoResponse> {
        Ok(Ok::<_, ()>(status))
    }
    #[sentinel_resource(name = "r", block_handler = |_, _| Ok(()))]
    async fn with_headers(status: StatusCode) -> Result<(), (StatusCode, HeaderMap, &'static str)> {
        Err((status, HeaderMap::new(), "text"))
    }

    for (status, errors) in [(StatusCode::NOT_FOUND, 0), (StatusCode::BAD_GATEWAY, 6)] {
        let world = World::open();
        assert_eq!(read(world.run(opaque(status)).await).await.0, status.as_u16());
        assert_eq!(world.run(fallible(status)).await, Err(status));
        assert!(world.run(wrapped(status)).await.is_ok() && world.run(wrapped_opaque(status)).await.is_ok());
        assert!(world.sync(|| wrapped_sync(status)).is_ok() && world.run(with_headers(status)).await.is_err());
        assert_eq!(world.total().errors, errors);
    }
}

#[tokio::test]
async fn a_block_handlers_5xx_is_no_failure_of_the_enclosing_calls() {
    #[sentinel_resource(name = "r", block_handler = |_| StatusCode::SERVICE_UNAVAILABLE)]
    async fn inner() -> impl IntoResponse {}
    #[sentinel_resource(name = "outer")]
    async fn outer() -> impl IntoResponse {
        inner().await
    }

    let world = World::allowing(0);
    assert_eq!(send(&behind_layer(&world, Router::new().route("/", get(outer))), "/", "").await.0, 503);
    for name in ["/", "outer"] {
        let total = world.sentinel.resource(name).stats().total;
        assert_eq!((total.cancelled, total.errors), (1, 0), "{name}");
    }
}

#[tokio::test]
async fn a_timeout_is_a_504_with_a_problem_document() {
    #[sentinel_resource(name = "r", timeout = Duration::from_secs(1))]
    async fn hang() -> impl IntoResponse {
        pending::<()>().await;
    }

    let world = World::open();
    let mut call = Box::pin(world.run(hang()));
    assert!(poll!(&mut call).is_pending());
    world.clock.advance(Duration::from_secs(1));
    let response = call.await.into_response();
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    let (status, body) = read(response).await;
    assert_eq!((status, &*body, world.total().errors), (504, r#"{"title":"Gateway Timeout","status":504}"#, 1));
}

#[tokio::test]
async fn a_fallback_may_answer_with_another_type() {
    #[sentinel_resource(name = "r", block_handler = |_| "busy", fallback = |status| Json(status.as_u16()))]
    async fn opaque() -> impl IntoResponse {
        Err::<String, _>(StatusCode::BAD_GATEWAY)
    }
    #[sentinel_resource(name = "r", fallback = |_| Ok("busy"))]
    async fn fallible() -> Result<impl IntoResponse, Blocked> {
        Ok(Json(1))
    }

    let world = World::allowing(2);
    for expected in [["502", "1"], ["busy", "busy"]] {
        assert_eq!([read(world.run(opaque()).await).await.1, read(world.run(fallible()).await).await.1], expected);
    }
}

//! Rules behind a URL, served on loopback.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect},
    routing::get,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tower_sentinel::{Sentinel, config::RuleUrl, rules::RuleKind};

use crate::{assert_says, limit};

async fn serve(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, app).await });
    address.to_string()
}

#[tokio::test]
async fn a_poller_yields_each_change_and_each_outage_once() {
    // One answer for each request, with the `If-None-Match` that it expects.
    let script = [
        (None, 200, "\"1\"", "- {resource: orders, count: 1}"),
        (Some("\"1\""), 304, "\"1\"", ""),
        (Some("\"1\""), 200, "\"2\"", "- {resource: orders, count: 1}"),
        (Some("\"2\""), 503, "", ""),
        (None, 503, "", ""),
        (None, 200, "\"3\"", ""),
        (Some("\"3\""), 200, "\"4\"", "- {resource: orders, count: 2}"),
    ];
    let script = Arc::new(Mutex::new(script.into_iter()));
    let answer = async move |headers: HeaderMap| {
        let (known, status, etag, body) = script.lock().next().unwrap();
        assert_eq!(headers.get("if-none-match").map(|value| value.to_str().unwrap()), known);
        assert_eq!(headers["x-token"], "secret");
        let headers = [("etag", etag), ("content-type", "application/x-yaml; charset=utf-8")];
        (StatusCode::from_u16(status).unwrap(), headers, body).into_response()
    };
    let address = serve(Router::new().route("/flow", get(answer))).await;
    let url = RuleUrl::new(&format!("http://{address}/flow")).unwrap().header("x-token", "secret").unwrap();
    let items: Vec<_> = url.kind(RuleKind::Flow).every(Duration::ZERO).changes().take(4).collect().await;
    assert_eq!((&items[0], &items[3]), (&Ok(limit(1)), &Ok(limit(2))));
    assert_says(items[1].as_ref().unwrap_err(), "503");
    assert_says(items[2].as_ref().unwrap_err(), "nothing to read");
}

#[tokio::test]
async fn a_bad_answer_fails_the_first_load_without_showing_secrets() {
    let megabytes = || stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b' '; 1 << 20])).take(100);
    let app = Router::new()
        .route("/rules.toml", get("[[flow]]\nresource = 'orders'\ncount = 1"))
        .route("/moved", get(Redirect::temporary("/rules.toml")))
        .route("/huge", get(async move || Body::from_stream(megabytes())))
        .route("/hangs", get(std::future::pending::<()>));
    let address = serve(app).await;
    let sentinel = Sentinel::new();
    let url = |path| RuleUrl::new(&format!("http://user:secret@{address}/{path}?token=secret")).unwrap();
    let hanging = url("hangs").timeout(Duration::from_millis(50));
    for (url, cause) in
        [(url("missing"), "404"), (url("moved"), "307"), (url("huge"), "64 MiB"), (hanging, "timed out")]
    {
        let error = url.watch(&sentinel).await.unwrap_err();
        assert_says(&error, cause);
        assert_says(&error, &address);
        assert!(!format!("{error} {url:?}").contains("secret"));
    }
    url("rules.toml").watch(&sentinel).await.unwrap();
    assert_eq!(sentinel.rules(), limit(1));
}

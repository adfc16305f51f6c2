//! A reverse proxy in front of a console, whose upstream a test can replace, hang or take away.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{Method, StatusCode},
    response::{Html, IntoResponse, Response},
};
use tokio::sync::watch;

use crate::site::{client, serve};

#[derive(Clone, PartialEq)]
pub(crate) enum Upstream {
    At(String),
    /// Only changes of the rules hang.
    SlowToSave(String),
    Hung,
    Stopped,
}

pub(crate) struct Proxy {
    pub(crate) url: String,
    upstream: Arc<watch::Sender<Upstream>>,
}

impl Proxy {
    pub(crate) async fn to(console: &str) -> Self {
        let upstream = Arc::new(watch::Sender::new(Upstream::At(console.into())));
        let watched = upstream.clone();
        let url = serve(Router::new().fallback(move |request| forward(watched.subscribe(), request))).await;
        Self { url, upstream }
    }

    pub(crate) fn set(&self, upstream: Upstream) {
        self.upstream.send_replace(upstream);
    }
}

async fn forward(mut upstream: watch::Receiver<Upstream>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answers = |upstream: &Upstream| match upstream {
        Upstream::Hung => false,
        Upstream::SlowToSave(_) => head.method != Method::PUT,
        Upstream::At(_) | Upstream::Stopped => true,
    };
    let upstream = upstream.wait_for(answers).await.unwrap().clone();
    let (Upstream::At(console) | Upstream::SlowToSave(console)) = upstream else {
        return (StatusCode::BAD_GATEWAY, Html("<html><h1>502 Bad Gateway</h1></html>")).into_response();
    };
    let request = client().request(head.method, format!("{console}{}", head.uri)).headers(head.headers);
    let response = request.body(to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
    (response.status(), response.headers().clone(), Body::from(response.bytes().await.unwrap())).into_response()
}

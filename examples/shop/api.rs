//! The routes, and the Layer in front of them.

use axum::{
    Json, Router,
    extract::{Path, Query},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_sentinel::{
    Blocked, Sentinel,
    axum::{Origin, OriginSource, SentinelLayer},
};

use crate::services::{self, PaymentError, Product};

/// The header that names the caller. Anyone can send it, so a real shop takes the name from its authentication layer.
pub(crate) const CUSTOMER: &str = "x-customer";

pub(crate) fn router(sentinel: Sentinel) -> Router {
    let layer = SentinelLayer::new(sentinel)
        .origin(OriginSource::header(CUSTOMER).or(OriginSource::client_ip()))
        .exclude("/health")
        .route_block_handler("/search", search_is_busy);
    Router::new()
        .route("/products/{id}", get(product))
        .route("/search", get(search))
        .route("/orders", post(order))
        .route("/admin/stock", get(stock))
        .route("/health", get("ok"))
        .layer(layer)
}

async fn product(Path(id): Path<u64>) -> Json<Value> {
    Json(json!({ "product": Product::find(id), "related": services::recommend(id).await }))
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    q: String,
}

async fn search(Query(Search { q }): Query<Search>) -> Json<Vec<Product>> {
    Json(Product::all().filter(|product| product.name.contains(&q)).collect())
}

/// Keeps the default answer's status and `Retry-After`, with a body that a search page can show.
fn search_is_busy(_: Parts, blocked: Blocked) -> Response {
    let (head, _) = blocked.into_response().into_parts();
    (head, Json(json!({ "message": "You are searching very fast. Try again in a moment." }))).into_response()
}

#[derive(Deserialize)]
struct Order {
    product: u64,
    card: String,
}

async fn order(customer: Origin, Json(order): Json<Order>) -> Result<Json<Value>, PaymentError> {
    let product = Product::find(order.product);
    services::charge(&order.card).await?;
    Ok(Json(json!({ "customer": customer.as_str(), "bought": product })))
}

async fn stock(operator: Origin) -> String {
    format!("Hello, {operator}. The shop sells {} kinds of product.\n", Product::all().count())
}

impl IntoResponse for PaymentError {
    fn into_response(self) -> Response {
        match self {
            Self::Declined => (StatusCode::PAYMENT_REQUIRED, "The card was declined.").into_response(),
            Self::NoAnswer => (StatusCode::GATEWAY_TIMEOUT, "The bank did not answer.").into_response(),
            Self::Blocked(blocked) => blocked.into_response(),
        }
    }
}

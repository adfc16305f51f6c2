//! What the routes depend on, simulated. An annotated function joins the context and origin of the request it serves.

use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;
use tower_sentinel::{Blocked, TimedOut, sentinel_resource};

const NAMES: [&str; 6] = ["teapot", "kettle", "mug", "green tea", "black tea", "tea strainer"];
const KINDS: u64 = NAMES.len() as u64;

#[derive(Serialize)]
pub(crate) struct Product {
    id: u64,
    pub(crate) name: &'static str,
}

impl Product {
    /// Every id is a product, so that any URL works.
    pub(crate) fn find(id: u64) -> Self {
        Self { id, name: NAMES[(id % KINDS) as usize] }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..KINDS).map(Self::find)
    }
}

/// A costly extra. When it is over its limit, the page is served with the best sellers instead.
#[sentinel_resource(name = "recommendations", block_handler = best_sellers)]
pub(crate) async fn recommend(id: u64) -> Vec<Product> {
    sleep(Duration::from_millis(2)).await;
    (1..=2).map(|step| Product::find(id.wrapping_add(step))).collect()
}

fn best_sellers(id: u64, _: Blocked) -> Vec<Product> {
    Product::all().filter(|product| product.id != id).take(2).collect()
}

/// The card whose bank never answers.
pub(crate) const HANGING_CARD: &str = "0000";

/// A timeout counts towards the breaker. A declined card does not: the bank is working.
#[sentinel_resource(
    name = "payments",
    timeout = Duration::from_millis(100),
    is_failure = |error| !matches!(error, PaymentError::Declined),
)]
pub(crate) async fn charge(card: &str) -> Result<(), PaymentError> {
    sleep(if card == HANGING_CARD { Duration::from_secs(60) } else { Duration::from_millis(5) }).await;
    if card.starts_with('4') { Ok(()) } else { Err(PaymentError::Declined) }
}

pub(crate) enum PaymentError {
    Declined,
    NoAnswer,
    Blocked(Blocked),
}

impl From<Blocked> for PaymentError {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl From<TimedOut> for PaymentError {
    fn from(_: TimedOut) -> Self {
        Self::NoAnswer
    }
}

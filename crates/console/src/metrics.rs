//! Prometheus metrics, read from the engine's counters at each scrape.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use tower_sentinel_core::Sentinel;
use tower_sentinel_metrics::render;

use crate::reader::Reader;

/// Prometheus metrics without the rest of the [`Console`](crate::Console).
///
/// No label holds an origin or an argument, so the cap on resources bounds the number of series.
///
/// ```
/// use tower_sentinel_console::Metrics;
/// use tower_sentinel_core::Sentinel;
///
/// let sentinel = Sentinel::new();
/// drop(sentinel.resource("orders").try_enter()?);
///
/// let metrics = Metrics::new(sentinel);
/// assert!(metrics.render().contains(r#"sentinel_passed_total{resource="orders"} 1"#));
/// let internal: axum::Router = axum::Router::new().merge(metrics.router());
/// # Ok::<(), tower_sentinel_core::Blocked>(())
/// ```
#[derive(Clone, Debug)]
pub struct Metrics {
    sentinel: Sentinel,
}

impl Metrics {
    /// The metrics of `sentinel`.
    pub fn new(sentinel: Sentinel) -> Self {
        Self { sentinel }
    }

    /// The metrics as they are now, in Prometheus's text format. It can be appended to another exporter's text.
    ///
    /// It reads every resource, so async code with thousands of them should call it from a blocking task.
    pub fn render(&self) -> String {
        render(&self.sentinel)
    }

    /// Serves `GET /metrics` to whoever can reach it. It changes nothing, but shows the names of resources.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let reader = Reader::new(self.sentinel);
        let scrape =
            move || reader.read(|sentinel| ([(CONTENT_TYPE, tower_sentinel_metrics::CONTENT_TYPE)], render(sentinel)));
        Router::new().route("/metrics", get(scrape))
    }
}

//! Prometheus's text format, version 0.0.4. prometheus-client takes about twice as long to write it.

use std::fmt::Write;

use tower_sentinel_core::Sentinel;

use crate::series::{self, Kind, Label, Metric, Sink, Value};

/// The media type of what [`render`] gives.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The metrics as they are now, in Prometheus's text format. It can be appended to another exporter's text.
///
/// It reads every resource, so async code with thousands of them should call it from a blocking task.
///
/// ```
/// let sentinel = tower_sentinel_core::Sentinel::new();
/// drop(sentinel.resource("orders").try_enter()?);
/// assert!(tower_sentinel_metrics::render(&sentinel).contains(r#"sentinel_passed_total{resource="orders"} 1"#));
/// # Ok::<(), tower_sentinel_core::Blocked>(())
/// ```
pub fn render(sentinel: &Sentinel) -> String {
    let mut text = String::new();
    series::read(sentinel, &mut text);
    text
}

impl Sink for String {
    fn begin(&mut self, Metric { name, kind, help }: Metric) {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        self.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
    }

    fn sample(&mut self, metric: &Metric, suffix: &'static str, labels: &[&Label], value: Value) {
        self.extend([metric.name, suffix]);
        for (index, label) in labels.iter().enumerate() {
            self.push(if index == 0 { '{' } else { ',' });
            self.push_str(&label.text);
        }
        self.push_str(if labels.is_empty() { " " } else { "} " });
        match value {
            Value::Count(count) => self.push_str(itoa::Buffer::new().format(count)),
            Value::Seconds(seconds) => write!(self, "{seconds}").expect("a string takes any text"),
        }
        self.push('\n');
    }
}

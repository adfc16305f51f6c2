//! OpenTelemetry's observable instruments.

use std::{collections::HashMap, sync::Arc};

use opentelemetry::{KeyValue, metrics::Meter};
use parking_lot::Mutex;
use tower_sentinel_core::{Sentinel, adapter::WeakSentinel};

use crate::series::{self, Kind, Label, Metric, Sink, Value};

/// Registers the metrics with `meter`, whose reader then collects them. Call it once.
///
/// They do not keep the `Sentinel` alive. A histogram cannot be observed, so that of latency is given as the counters
/// that Prometheus makes of one.
///
/// ```
/// let sentinel = tower_sentinel_core::Sentinel::new();
/// tower_sentinel_metrics::observe(&sentinel, &opentelemetry::global::meter("tower-sentinel"));
/// ```
pub fn observe(sentinel: &Sentinel, meter: &Meter) {
    let instruments = Reading::of(sentinel).0;
    let source = Arc::new(Source { sentinel: WeakSentinel::new(sentinel).0, unobserved: Mutex::default() });
    for (id @ (name, suffix), (Metric { kind, help, .. }, _)) in instruments {
        let (name, source) = ([name, suffix].concat(), source.clone());
        macro_rules! register {
            ($instrument:ident, $number:ty) => {
                _ = meter
                    .$instrument(name)
                    .with_description(help)
                    .with_callback(move |observer| {
                        for (labels, value) in source.take(id) {
                            observer.observe(value as $number, &labels);
                        }
                    })
                    .build()
            };
        }
        match (kind, suffix) {
            (Kind::Gauge, _) => register!(f64_observable_gauge, f64),
            (_, "_sum") => register!(f64_observable_counter, f64),
            _ => register!(u64_observable_counter, u64),
        }
    }
}

/// A metric's name and suffix.
type Id = (&'static str, &'static str);
type Points = Vec<(Vec<KeyValue>, f64)>;

struct Source {
    sentinel: WeakSentinel,
    unobserved: Mutex<Reading>,
}

impl Source {
    /// Each instrument is asked apart. They share one reading, until one of them is asked again.
    fn take(&self, id: Id) -> Points {
        let mut unobserved = self.unobserved.lock();
        if !unobserved.0.contains_key(&id) {
            *unobserved = self.sentinel.upgrade().map(|sentinel| Reading::of(&sentinel)).unwrap_or_default();
        }
        unobserved.0.remove(&id).map(|(_, points)| points).unwrap_or_default()
    }
}

#[derive(Default)]
struct Reading(HashMap<Id, (Metric, Points)>);

impl Reading {
    fn of(sentinel: &Sentinel) -> Self {
        let mut reading = Self::default();
        series::read(sentinel, &mut reading);
        reading
    }
}

impl Sink for Reading {
    fn begin(&mut self, metric: Metric) {
        let suffixes: &[_] = if metric.kind == Kind::Histogram { &["_bucket", "_sum", "_count"] } else { &[""] };
        self.0.extend(suffixes.iter().map(|suffix| ((metric.name, *suffix), (metric, Points::new()))));
    }

    fn sample(&mut self, metric: &Metric, suffix: &'static str, labels: &[&Label], value: Value) {
        let labels = labels.iter().map(|label| KeyValue::new(label.name, label.value.clone())).collect();
        let value = match value {
            Value::Count(count) => count as f64,
            Value::Seconds(seconds) => seconds,
        };
        self.0.get_mut(&(metric.name, suffix)).expect("it has been begun").1.push((labels, value));
    }
}

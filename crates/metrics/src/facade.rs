//! The `metrics` facade. It has no way to ask for values, so they are copied to it.

use std::{collections::HashMap, mem};

use metrics::{Key, Level, Metadata, with_recorder};
use tower_sentinel_core::Sentinel;

use crate::series::{self, Kind, Label, Metric, Sink, Value};

static METADATA: Metadata<'_> = Metadata::new("tower_sentinel", Level::INFO, None);

/// Copies the metrics to the recorder of the `metrics` facade.
///
/// ```
/// let sentinel = tower_sentinel_core::Sentinel::new();
/// let mut bridge = tower_sentinel_metrics::Bridge::new(sentinel);
/// bridge.record(); // before each scrape, or every few seconds
/// ```
#[derive(Debug)]
pub struct Bridge {
    sentinel: Sentinel,
    recorded: Series,
}

/// Each series with its count, or with none if it is a gauge.
type Series = HashMap<Key, Option<u64>>;

impl Bridge {
    /// Records nothing yet. Keep one for each `Sentinel`, since it remembers what it has recorded.
    pub fn new(sentinel: Sentinel) -> Self {
        Self { sentinel, recorded: Series::new() }
    }

    /// Adds to each counter what has been counted since the last call, and sets each gauge.
    ///
    /// The facade cannot end a series, so a gauge that no longer exists is set to zero.
    pub fn record(&mut self) {
        let mut copy = Copier { before: mem::take(&mut self.recorded), after: &mut self.recorded };
        series::read(&self.sentinel, &mut copy);
        for (key, _) in copy.before.iter().filter(|(_, count)| count.is_none()) {
            with_recorder(|recorder| recorder.register_gauge(key, &METADATA)).set(0.0);
        }
    }
}

struct Copier<'a> {
    before: Series,
    after: &'a mut Series,
}

impl Sink for Copier<'_> {
    fn begin(&mut self, Metric { name, kind, help }: Metric) {
        match kind {
            Kind::Counter => metrics::describe_counter!(name, help),
            Kind::Gauge => metrics::describe_gauge!(name, help),
            Kind::Histogram => {}
        }
    }

    fn sample(&mut self, metric: &Metric, suffix: &'static str, labels: &[&Label], value: Value) {
        let labels: Vec<_> = labels.iter().map(|label| metrics::Label::new(label.name, label.value.clone())).collect();
        let key = Key::from_parts([metric.name, suffix].concat(), labels);
        let before = self.before.remove(&key).flatten().unwrap_or(0);
        let gauge = || with_recorder(|recorder| recorder.register_gauge(&key, &METADATA));
        let mut counted = None;
        match value {
            Value::Count(count) if metric.kind == Kind::Gauge => gauge().set(count as f64),
            Value::Count(count) => {
                // A resource that has made way starts from zero when it comes back.
                let added = counted.insert(count).checked_sub(before).unwrap_or(count);
                with_recorder(|recorder| recorder.register_counter(&key, &METADATA)).increment(added);
            }
            // The facade's counters are whole numbers.
            Value::Seconds(seconds) => gauge().set(seconds),
        }
        self.after.insert(key, counted);
    }
}

//! The metrics, apart from any one format.

use tower_sentinel_core::Sentinel;

use crate::{process, resources};

/// Reads every metric into `sink`. Each is begun, even if it has no series.
pub(crate) fn read(sentinel: &Sentinel, sink: &mut dyn Sink) {
    let mut out = Exposition(sink);
    process::write(&mut out, sentinel);
    resources::write(&mut out, sentinel);
}

/// Takes each metric, and then its series.
pub(crate) trait Sink {
    fn begin(&mut self, metric: Metric);

    /// A histogram is given as counters, whose names end in a `suffix`.
    fn sample(&mut self, metric: &Metric, suffix: &'static str, labels: &[&Label], value: Value);
}

#[derive(Clone, Copy)]
pub(crate) struct Metric {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) help: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Count(u64),
    Seconds(f64),
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<f64> for Value {
    fn from(seconds: f64) -> Self {
        Self::Seconds(seconds)
    }
}

#[cfg_attr(not(any(feature = "metrics", feature = "opentelemetry")), expect(dead_code))]
pub(crate) struct Label {
    pub(crate) name: &'static str,
    pub(crate) value: String,
    /// `name="value"`. A scrape can have 200,000 lines, so it is formatted once and then copied to each.
    pub(crate) text: String,
}

pub(crate) fn label(name: &'static str, value: &str) -> Label {
    let text = format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    Label { name, value: value.into(), text }
}

pub(crate) struct Exposition<'a>(&'a mut dyn Sink);

impl Exposition<'_> {
    pub(crate) fn counter(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.family(Metric { name, kind: Kind::Counter, help })
    }

    pub(crate) fn gauge(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.family(Metric { name, kind: Kind::Gauge, help })
    }

    pub(crate) fn histogram(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.family(Metric { name, kind: Kind::Histogram, help })
    }

    fn family(&mut self, metric: Metric) -> Family<'_> {
        self.0.begin(metric);
        Family { sink: self.0, metric }
    }
}

/// The series of one metric, which must be written together.
pub(crate) struct Family<'a> {
    sink: &'a mut dyn Sink,
    metric: Metric,
}

impl Family<'_> {
    pub(crate) fn sample(&mut self, labels: &[&Label], value: impl Into<Value>) {
        self.suffixed("", labels, value);
    }

    pub(crate) fn suffixed(&mut self, suffix: &'static str, labels: &[&Label], value: impl Into<Value>) {
        self.sink.sample(&self.metric, suffix, labels, value.into());
    }
}

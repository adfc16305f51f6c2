//! Prometheus's text, the `metrics` facade and OpenTelemetry report the same counts, and a refusal is on its span.

use std::{collections::BTreeMap, io, sync::Arc};

use axum::{Router, body::Body, extract::Request, routing::get};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::{
    InMemoryMetricExporter, SdkMeterProvider,
    data::{AggregatedMetrics, MetricData},
};
use parking_lot::Mutex;
use tower::ServiceExt;
use tower_sentinel::{
    ManualClock, Rules, Sentinel,
    axum::SentinelLayer,
    metrics::{Bridge, observe, render},
};
use tracing::{Instrument, field::Empty};

type Series = BTreeMap<String, f64>;

fn sentinel() -> Sentinel {
    let rules = r#"{"flow": [{"resource": "/orders", "count": 3}], "degrade": [{"resource": "*", "count": 9, "timeWindow": 5}]}"#;
    let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
    sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
    sentinel
}

fn id(name: &str, labels: impl Iterator<Item = (String, String)>) -> String {
    format!("{name}{:?}", labels.collect::<BTreeMap<_, _>>())
}

fn of_text(text: &str) -> Series {
    let read = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let labels = labels.split(',').filter_map(|label| label.split_once('='));
        (id(name, labels.map(|(key, value)| (key.into(), value.trim_matches('"').into()))), value.parse().unwrap())
    };
    text.lines().filter(|line| !line.starts_with('#')).map(read).collect()
}

#[test]
fn the_three_report_the_same() {
    let (sentinel, recorder, exporter) = (sentinel(), DebuggingRecorder::new(), InMemoryMetricExporter::default());
    let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
    observe(&sentinel, &provider.meter("test"));
    let (mut bridge, mut recorded) = (Bridge::new(sentinel.clone()), Series::new());

    for blocked in [2.0, 7.0] {
        (0..5).for_each(|_| drop(sentinel.call("/orders").try_enter()));
        sentinel.call("pay").try_enter().unwrap().fail();
        let expected = of_text(&render(&sentinel));
        assert_eq!(expected[r#"sentinel_blocked_total{"kind": "flow", "resource": "/orders"}"#], blocked);

        metrics::with_local_recorder(&recorder, || bridge.record());
        for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
            let series =
                id(key.key().name(), key.key().labels().map(|label| (label.key().into(), label.value().into())));
            match value {
                // A snapshot resets the recorder.
                DebugValue::Counter(count) => *recorded.entry(series).or_default() += count as f64,
                DebugValue::Gauge(value) => _ = recorded.insert(series, value.0),
                DebugValue::Histogram(_) => panic!("{series} is a histogram"),
            }
        }
        assert_eq!(recorded, expected);

        provider.force_flush().unwrap();
        let (exported, mut observed) = (exporter.get_finished_metrics().unwrap().pop().unwrap(), Series::new());
        for metric in exported.scope_metrics().flat_map(|scope| scope.metrics()) {
            macro_rules! add {
                ($data:expr, $as_float:expr) => {
                    observed.extend($data.data_points().map(|point| {
                        let labels = point.attributes().map(|label| (label.key.to_string(), label.value.to_string()));
                        (id(metric.name(), labels), $as_float(point.value()))
                    }))
                };
            }
            match metric.data() {
                AggregatedMetrics::U64(MetricData::Sum(sum)) => add!(sum, |count| count as f64),
                AggregatedMetrics::F64(MetricData::Sum(sum)) => add!(sum, f64::from),
                AggregatedMetrics::F64(MetricData::Gauge(gauge)) => add!(gauge, f64::from),
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(observed, expected);
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_refusal_is_recorded_on_the_requests_span() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(move || writer.clone());
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let app = Router::new().route("/orders", get("ok")).layer(SentinelLayer::new(sentinel()));
    for number in 0..5 {
        let span = tracing::info_span!("request", number, sentinel.blocked = Empty);
        app.clone().oneshot(Request::get("/orders").body(Body::empty()).unwrap()).instrument(span).await.unwrap();
    }
    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    let refusals: Vec<_> = log.lines().filter(|line| line.contains("refused the request")).collect();
    assert!(refusals.len() == 2 && refusals[1].contains(r#"request{number=4 sentinel.blocked="flow"}"#), "{log}");
}

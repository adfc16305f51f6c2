//! Rule files: reading them, refusing them, and following them as they change.

mod caps;
mod errors;
mod patterns;
mod poll;
mod properties;
mod quirks;
mod reload;
mod round_trip;
mod save;
mod warnings;
mod watch;

use std::{fmt::Display, io, sync::Arc};

use parking_lot::Mutex;
use tower_sentinel::{
    config::Format,
    rules::{FlowRule, RuleError, RuleKind, Rules},
};

const SAMPLES: [(Format, &str); 3] = [
    (Format::Json, include_str!("fixtures/shop.json")),
    (Format::Yaml, include_str!("fixtures/shop.yaml")),
    (Format::Toml, include_str!("fixtures/shop.toml")),
];

fn sample() -> Rules {
    Rules::from_json(SAMPLES[0].1).unwrap()
}

#[track_caller]
fn read(kind: RuleKind, json: &str) -> Rules {
    Rules::from_json_kind(kind, json).unwrap()
}

#[track_caller]
fn refusal(kind: RuleKind, json: &str) -> RuleError {
    Rules::from_json_kind(kind, json).expect_err(json)
}

#[track_caller]
fn assert_says(error: &impl Display, words: &str) {
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
}

fn limit(count: u32) -> Rules {
    Rules::new().with(FlowRule::qps("orders", count))
}

/// What this thread logs while the value lives.
struct Log {
    text: Buffer,
    _guard: tracing::subscriber::DefaultGuard,
}

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn capture() -> Self {
        let text = Buffer::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        Self { text, _guard: tracing::subscriber::set_default(subscriber) }
    }

    fn count(&self, words: &str) -> usize {
        String::from_utf8_lossy(&self.text.0.lock()).matches(words).count()
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

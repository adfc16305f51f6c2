//! Rule files: reading them, refusing them, and following them as they change.

mod caps;
mod errors;
mod quirks;
mod round_trip;
mod warnings;

use tower_sentinel::{
    config::Format,
    rules::{RuleError, RuleKind, Rules},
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
fn assert_says(error: &RuleError, words: &str) {
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
}

//! Logs that are packed, cut short, or mixed with other lines.

use std::{fs::File, io::Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::{PER_CLIENT, Replay, logged};

const SKIP: &str = "--skip-bad-lines";
const ERROR_LINE: &str = "2026/10/10 12:00:00 [error] 7#7: *1 upstream timed out\n";

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn log(lines: u32) -> String {
    (0..lines).map(|line| logged("192.0.2.1", line / 100, "GET /items", 200)).collect()
}

#[test]
fn gzip_is_read_from_a_file_and_from_standard_input_with_all_its_members() {
    let from_windows = format!("\u{feff}{}", log(1).replace('\n', "\r\n"));
    let replay = Replay::new(PER_CLIENT, [gzip(&from_windows), gzip(""), gzip(&from_windows), gzip(log(1))].concat());
    assert_eq!(replay.decisions(), "pass, block flow, block flow");
    let input = File::open(replay.0.path().join("calls")).unwrap();
    assert_eq!(
        replay.command(&["--decisions"]).stdin(input).output().unwrap().stdout,
        b"pass\nblock flow\nblock flow\n"
    );
    assert_eq!(Replay::new("{}", gzip(r#"{"at": 0, "resource": "r"}"#)).decisions(), "pass");
}

#[test]
fn cut_gzip_is_an_error_wherever_it_is_cut() {
    let whole = gzip(log(5000));
    for length in [2, 5, 12, whole.len() / 2, whole.len() - 8, whole.len() - 1] {
        let error = Replay::new("{}", &whole[..length]).run(&[]).unwrap_err();
        assert!(error.contains("the gzip data is cut short") && error.contains(SKIP), "{length}: {error}");
    }
}

#[test]
fn skipping_replays_what_a_cut_gzip_holds_and_says_that_it_is_cut() {
    let replay = Replay::new("{}", [gzip(log(5000)), gzip(log(1))[..12].to_vec()].concat());
    let report = replay.json_with(&[SKIP]);
    assert_eq!(
        [&report["calls"], &report["skippedLines"], &report["inputIsCut"]],
        [&json!(5000), &json!(1), &json!(true)]
    );
    assert!(replay.run(&[SKIP]).unwrap().contains("the end of the input is missing"));
}

#[test]
fn damaged_gzip_and_other_compression_are_errors_even_when_skipping() {
    let mut damaged = gzip(log(9));
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    for (input, cause) in
        [(&*damaged, "the gzip data is damaged"), (b"\x28\xb5\x2f\xfd\0", "zstdcat"), (b"BZh9", "bzcat")]
    {
        let error = Replay::new("{}", input).run(&[SKIP]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_bad_line_is_an_error_that_says_how_to_skip_it_and_is_then_counted() {
    let long = "é".repeat(1 << 20) + "\n";
    let (good, caddy) = (log(1), include_str!("logs/caddy.jsonl"));
    let trace = "{\"at\": 0, \"resource\": \"r\"}\n";
    for (lines, first) in [
        ([&good, ERROR_LINE, &good], 2),
        ([ERROR_LINE, &good, &good], 1),
        ([&good, &long, &good], 2),
        ([&good, &good, &good[..50]], 3),
        ([caddy, caddy, &caddy[..110]], 3),
        ([trace, trace, &trace[..20]], 3),
    ] {
        let replay = Replay::new("{}", lines.concat());
        let error = replay.run(&[]).unwrap_err();
        assert!(error.starts_with(&format!("error: calls: line {first}: ")) && error.contains(SKIP), "{error}");

        let report = replay.json_with(&[SKIP]);
        assert_eq!([&report["calls"], &report["skippedLines"], &report["firstSkipped"]["line"]], [2, 1, first]);
        let note = format!("bad lines skipped: 1 (the first is line {first}: ");
        assert!(replay.run(&[SKIP]).unwrap().contains(&note));
        let output = replay.command(&[SKIP, "--decisions", "calls"]).output().unwrap();
        assert!(output.stdout == b"pass\npass\n" && String::from_utf8(output.stderr).unwrap().contains(&note));
    }
}

#[test]
fn skipping_every_line_is_an_error_and_not_an_empty_report() {
    for (lines, read) in [(3, 3), (200_000, 100_000)] {
        let error = Replay::new("{}", "oops\n".repeat(lines)).run(&[SKIP]).unwrap_err();
        assert!(error.contains(&format!("is bad ({read})")) && error.contains("--format"), "{error}");
    }
}

#[test]
fn a_gzip_bomb_is_refused_at_a_stated_limit() {
    let replay = Replay::new("{}", gzip(vec![0; 1 << 20]).repeat(1000));
    assert!(replay.run(&[]).unwrap_err().contains("line 1: the line is longer than 1 MiB"));
    assert!(replay.run(&[SKIP]).unwrap_err().contains("line 1: the line is longer than 64 MiB"));
}

//! Standard input, pipes and long inputs.

use std::{
    io::{BufRead, BufReader, BufWriter, Write},
    process::Stdio,
    thread,
};

use serde_json::Value;

use crate::Replay;

#[test]
fn decisions_flow_before_the_input_ends_and_a_closed_pipe_ends_the_run_quietly() {
    let replay = Replay::new("{}", "");
    let mut command = replay.command(&["--decisions", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = BufWriter::new(child.stdin.take().unwrap());
    let feeder =
        thread::spawn(move || (1..1_000_000).try_for_each(|at| writeln!(input, r#"{{"at":{at}000,"resource":"r"}}"#)));

    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "pass");
    assert!(feeder.join().unwrap().is_err(), "it should have stopped reading");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]));
}

#[test]
fn ever_new_names_and_origins_fill_no_table_and_hide_no_heavy_hitter() {
    let call = |n: u32| {
        let origin = if n.is_multiple_of(100) { "heavy".into() } else { n.to_string() };
        format!("{{\"at\": {n}, \"resource\": \"r{}\", \"origin\": \"{origin}\"}}\n", n.min(10_050))
    };
    let replay =
        Replay::new("flow: {resource: 'r.*', regex: true, count: 0}", String::from_iter((0..110_000).map(call)));
    let report: Value = replay.json();
    assert_eq!(report["resources"].as_array().unwrap().len(), 10_001);
    assert_eq!((&report["resources"][0]["resource"], &report["blocked"]), (&"__overflow__".into(), &110_000.into()));
    assert_eq!(
        (&report["mostBlockedOrigins"][0]["blocked"], &report["originsAreApproximate"]),
        (&1100.into(), &true.into())
    );
}

//! JSON Lines traces, and the report.

use serde_json::json;

use crate::Replay;

const RULES: &str = "
flow:
- {resource: orders, count: 10, controlBehavior: pace, maxQueueingTimeMs: 100, id: steady}
- {resource: orders, count: 1, shadow: true}
- {resource: ordres, count: 1}
authority:
- {resource: orders, limitApp: bot, strategy: deny}
system:
- {highestCpuUsage: 0}
";
const CALLS: &str = r#"
{"at": 0, "resource": "orders", "origin": "web", "inbound": true}
{"at": 0, "resource": "orders", "origin": "web"}
{"at": 0, "resource": "orders", "origin": "web"}
{"at": 5, "resource": "orders", "origin": "bot"}
{"at": 9, "resource": "orders", "origin": "bot"}
{"at": 2500, "resource": "ping\u001b[2J", "inbound": true}
"#;

#[test]
fn the_report_has_each_resource_rule_and_blocked_origin() {
    let expected = r#"6 calls in 2.5s: 2 passed, 1 queued, 3 blocked (50.0%)
the longest wait was 100ms

 passed   queued  blocked  resource
      1        1        3  orders
      1        1        2    under the authority rule on "orders": denies "bot"
      1        1        1    under the flow rule on "orders": 10 per 1s, paced with waits up to 100ms (id "steady")
      1        0        0    under the system rule: CPU usage 0
      1        0        0  ping\u{1b}[2J
      1        0        0    under the system rule: CPU usage 0

Shadow rules would have blocked:
      2  shadow flow rule on "orders": 1 per 1s

Most-blocked origins:
      2  bot
      1  web

Rules that met no call:
  flow rule on "ordres": 1 per 1s

Rules that this replay cannot judge:
  system rule: CPU usage 0 (load, CPU usage and adaptive shedding depend on the live machine)
"#;
    assert_eq!(Replay::new(RULES, CALLS).run(&[]).unwrap(), expected);
}

#[test]
fn the_json_report_has_the_same_figures() {
    let report = Replay::new(RULES, CALLS).json();
    let figures = ["/calls", "/passed", "/queued", "/blocked", "/resources/0/rules/0/blocked", "/rules/1/wouldBlock"];
    assert_eq!(figures.map(|figure| report.pointer(figure).unwrap().as_u64().unwrap()), [6, 2, 1, 3, 2, 2]);
    assert_eq!((&report["rules"][0]["id"], &report["rules"][0]["blocked"]), (&json!("steady"), &json!(1)));
    assert_eq!(report["mostBlockedOrigins"][0], json!({"origin": "bot", "blocked": 2}));
}

#[test]
fn a_rule_counts_only_the_calls_that_it_applies_to() {
    let rules = r#"
flow:
  - {resource: r, count: 9}
  - {resource: r, count: 99}
  - {resource: r, count: 10, limitApp: web, controlBehavior: pace}
system: [{qps: 9, maxThread: 9}]
paramFlow: [{resource: r, paramIdx: 0, count: 1}]
"#;
    let calls = [r#""origin": "web""#, r#""origin": "web""#, r#""args": [1]"#, r#""args": [1]"#, r#""inbound": true"#];
    let report =
        Replay::new(rules, calls.map(|call| format!(r#"{{"at": 0, "resource": "r", {call}}}"#)).join("\n")).json();
    let counts = |rule: &serde_json::Value| ["passed", "queued", "blocked"].map(|field| rule[field].as_u64().unwrap());
    let counts: Vec<_> = report["rules"].as_array().unwrap().iter().map(counts).collect();
    assert_eq!(counts, [[3, 1, 0], [3, 1, 0], [1, 1, 0], [1, 0, 0], [1, 0, 1]]);
}

#[test]
fn the_load_of_the_machine_that_replays_decides_nothing() {
    let calls: String =
        (1..=50).map(|n| format!(r#"{{"at": {n}00, "resource": "r", "inbound": true, "rt": 9000}}"#) + "\n").collect();
    let replay = Replay::new("system: [{highestSystemLoad: 0}, {highestCpuUsage: 0}, {adaptive: true}]", calls);
    assert_eq!(replay.json()["passed"], 50);
    assert!(replay.blind_spots().iter().all(|reason| reason.contains("live machine")));
}

#[test]
fn a_concurrency_rule_is_judged_only_if_the_trace_has_response_times() {
    let reason = |call| Replay::new("flow: {resource: r, count: 1, grade: 0}", call).blind_spots();
    assert_eq!(reason(r#"{"at": 0, "resource": "r"}"#), ["it needs response times"]);
    assert_eq!(reason(r#"{"at": 0, "resource": "r", "rt": 1}"#), [""]);
}

#[test]
fn calls_are_played_in_order_of_time_and_printed_in_order_of_input() {
    let calls = [300, 100, 1200, 200].map(|at| format!(r#"{{"at": {at}, "resource": "r"}}"#)).join("\n");
    assert_eq!(Replay::new("flow: {resource: r, count: 1}", calls).decisions(), "block flow, pass, pass, block flow");
}

#[test]
fn a_bad_line_is_an_error_with_its_number() {
    let long = format!(r#"{{"at": 0, "resource": "{}"}}"#, "x".repeat(2 << 20));
    for (line, cause) in [
        (r#"{"at": 1}"#, "missing field `resource`"),
        (r#"{"at": 1, "resource": "r", "orign": "a"}"#, "unknown field `orign`"),
        (r#"{"at": -1, "resource": "r"}"#, "`-1`"),
        (r#"{"at": 18446744073709551615, "resource": "r"}"#, "`at` is in milliseconds"),
        (r#"{"at": 1, "resource": "r", "args": [{}]}"#, "`args`"),
        (r#"{"at": 1, "resou"#, "at column 16"),
        (&long, "longer than 1 MiB"),
    ] {
        let error = Replay::new("{}", format!("{{\"at\": 0, \"resource\": \"r\"}}\n\n{line}\n")).run(&[]).unwrap_err();
        assert!(error.starts_with("error: calls: line 3: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn an_empty_file_and_one_from_windows_are_read() {
    assert_eq!(Replay::new("{}", "").run(&[]).unwrap(), "0 calls in 0ns: 0 passed, 0 queued, 0 blocked (0.0%)\n");
    assert_eq!(Replay::new("{}", "\u{feff}{\"at\": 0, \"resource\": \"r\"}\r\n").decisions(), "pass");
}

#[test]
fn a_rule_in_cluster_mode_applies_its_count_to_the_whole_recording() {
    let calls = "{\"at\": 0, \"resource\": \"r\"}\n".repeat(2);
    assert_eq!(Replay::new("flow: {resource: r, count: 1, clusterMode: true}", calls).decisions(), "pass, block flow");
}

//! Presets, nginx's `log_format` and JSON lines, and what each lets a replay judge.

use crate::{PER_CLIENT, Replay, logged};

const ENVOY: &str = include_str!("logs/envoy.log");
const CADDY: &str = include_str!("logs/caddy.jsonl");
const NO_KEY: &str = "its key is not in the recording";

/// One request a minute to `/items` for each value of a key.
fn keyed(source: &str, name: &str) -> String {
    let key = format!("{{parseStrategy: {source}, fieldName: {name}}}");
    format!("gatewayFlow: {{resource: /items, count: 1, intervalSec: 60, paramItem: {key}}}")
}

#[test]
fn envoy_and_caddy_logs_are_read_with_or_without_their_name() {
    for (name, line) in [("envoy", ENVOY), ("caddy", CADDY)] {
        let replay = Replay::new(PER_CLIENT, [line, line, &line.replace("192.0.2.1", "192.0.2.2")].concat());
        assert_eq!(replay.decisions(), "pass, block flow, pass");
        assert_eq!(replay.decisions_with(&["--format", name]), "pass, block flow, pass");
        assert!(replay.run(&["--format", "vhost_combined"]).unwrap_err().contains("combined access log"));
    }
}

#[test]
fn a_log_of_no_known_format_is_an_error_that_says_how_to_name_it() {
    for line in [r#"{"time":"2026-10-10T12:00:00Z","path":"/"}"#, "[Sat Oct 10 12:00:00 2026] [error] oops", "a,b"] {
        let error = Replay::new("{}", line).run(&[]).unwrap_err();
        assert!(error.contains("neither a trace nor") && error.contains("--format"), "{error}");
    }
    assert!(Replay::new("{}", r#"{"at": 1}"#).run(&[]).unwrap_err().contains("missing field `resource`"));
}

#[test]
fn a_template_gives_the_same_calls_however_its_fields_are_arranged() {
    let directive = "log_format  timed escape=default '$remote_addr\\t[$time_local] ' # who\n \"\\\"$request\\\"\";";
    for (format, line) in [
        (directive, "CLIENT\t[10/Oct/2026:12:00:00 +0000] \"GET /items HTTP/1.1\""),
        ("$time_local $request $remote_addr", "10/Oct/2026:12:00:00 +0000 GET /items HTTP/1.1 CLIENT"),
        (
            "${msec}s $request_method $scheme://$host$uri$is_args$args <$REMOTE_ADDR>",
            "1791665736.5s GET h://a/items? <CLIENT>",
        ),
        ("$upstream_addr $start_time $remote_addr \"$request\"", "a:1, b:1 : c:1 1791665736500 CLIENT \"GET /items\""),
        (
            r#"{"t":"$time_iso8601","http":{"line":"$request","status":$status},"ip":"$remote_addr"}"#,
            r#"{"ip":"CLIENT","more":[{}],"http":{"status":"200","line":"GET \/it\u0065ms"},"t":"2026-10-10T12:00:00+02:00"}"#,
        ),
        (
            r#"{"t":$msec,"ip":"$remote_addr","line":"$request","rt":$upstream_response_time}"#,
            r#"{"t":1791665736.500,"ip":"CLIENT","line":"GET /items?\x22 HTTP/1.1","rt":-}"#,
        ),
    ] {
        let log = ["192.0.2.1", "192.0.2.1", "192.0.2.2"].map(|client| line.replace("CLIENT", client)).join("\n");
        assert_eq!(
            Replay::new(PER_CLIENT, log).decisions_with(&["--format", format]),
            "pass, block flow, pass",
            "{format}"
        );
    }
}

#[test]
fn a_template_that_cannot_work_is_refused_with_the_cause() {
    for (format, cause) in [
        ("apache", "is not combined, main, envoy"),
        ("$remote_addr $request", "variable for the time"),
        ("$msec $uri", "variable for the method"),
        ("$msec $request $status$remote_addr", "where $status ends"),
        (r#"{"t": $msec "r": $request}"#, "starts like JSON"),
        ("log_format a '$msec $request", "quotes do not match"),
        (&"$a ".repeat(6000), "16 KiB"),
    ] {
        let error = Replay::new("{}", "").run(&["--format", format]).unwrap_err();
        assert!(error.starts_with("error: --format: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_duration_runs_on_from_a_start_time_and_back_from_an_end_time() {
    let rules = "flow: {resource: /items, count: 1, grade: concurrency}";
    let log = |times: [&str; 3]| times.map(|times| format!("17916657{times} GET /items HTTP/1.1\n")).concat();
    for (format, times, expected) in [
        ("$start_time $duration_ms", ["10.0 900", "10.5 10", "10.95 10"], "pass, block flow, pass"),
        ("$msec $request_time", ["10.5 0.01", "10.9 0.9", "10.96 0.01"], "block flow, pass, pass"),
        ("$msec $duration_us", ["10.5 10000", "10.9 900000", "10.96 10000"], "block flow, pass, pass"),
        ("$msec $upstream_response_time", ["10.5 0.01", "10.9 0.2, 0.7 : -", "10.96 -"], "block flow, pass, pass"),
        ("$msec $request_time", ["12 0.01", "15 5.0", "17 0.01"], "block flow, pass, pass"),
    ] {
        let (replay, format) = (Replay::new(rules, log(times)), format!("{format} $request"));
        assert_eq!(replay.decisions_with(&["--format", &format]), expected, "{format}");
        assert_eq!(replay.blind_spots_with(&["--format", &format]), [""]);
    }
    assert_eq!(Replay::new(rules, ENVOY.repeat(2)).decisions(), "pass, block flow");
    assert_eq!(Replay::new(rules, CADDY.repeat(2)).decisions(), "pass, block flow");
    assert_eq!(Replay::new(rules, CADDY.replace("0.003", "4.5e-05")).blind_spots(), [""]);
}

#[test]
fn long_requests_that_end_together_are_late_but_no_error() {
    let line = |second: u32, duration: u32| format!("{}.5 {duration} GET / HTTP/1.1\n", 1_791_665_000 + second);
    let log = String::from_iter((0..200).map(|second| line(second, 0))) + &line(200, 3600).repeat(150);
    assert_eq!(Replay::new("{}", log).json_with(&["--format", "$msec $request_time $request"])["lateLines"], 150);
}

#[test]
fn logged_hosts_headers_and_cookies_are_gateway_keys() {
    let caddy = CADDY.replace(r#""method""#, r#""host":"VALUE:443","headers":{"X-Api-Key":["VALUE"]},"method""#);
    let custom = |value| format!("1791665736.5 \"GET /items\" \"{value}\"\n");
    let format = |variable| format!("$msec \"$request\" \"{variable}\"");
    for (rules, format, line) in [
        (keyed("host", "h"), "envoy".into(), ENVOY.replace("shop.example", "VALUE")),
        (keyed("header", "User-Agent"), "envoy".into(), ENVOY.replace("probe/1", "VALUE\\")),
        (keyed("host", "h"), "caddy".into(), caddy.clone()),
        (keyed("header", "x-api-key"), "caddy".into(), caddy),
        (keyed("host", "h"), "combined".into(), logged("VALUE:443 ::1", 0, "GET /items", 200)),
        (keyed("header", "X-Api-Key"), format("$http_x_api_key"), custom("VALUE")),
        (keyed("cookie", "SID"), format("$cookie_SID"), custom("VALUE")),
        (keyed("cookie", "sid"), format("$http_cookie"), custom("a=1; sid=VALUE")),
        (keyed("query", "q"), "$msec $request_method $uri $args".into(), "1791665736.5 GET /items q=\"VALUE\n".into()),
    ] {
        let log = ["a.example", "b.example", "a.example"].map(|value| line.replace("VALUE", value)).concat();
        let (replay, options) = (Replay::new(&rules, log), ["--format", &format]);
        assert_eq!(replay.decisions_with(&options), "pass, pass, block gatewayFlow", "{rules} {format}");
        assert_eq!(replay.blind_spots_with(&options), [""]);
    }
}

#[test]
fn a_rule_is_not_judged_on_what_the_log_lacks() {
    let combined = logged("::1", 0, "GET /items", 200);
    let redacted = CADDY.replace(r#""method""#, r#""headers":{"Authorization":["REDACTED"]},"method""#);
    let breaker = "degrade: {resource: /items, grade: error-count, count: 1, timeWindow: 1}";
    for (rules, line, reason) in [
        (keyed("host", "h"), &*combined, NO_KEY),
        (keyed("header", "User-Agent"), &combined.replace(" \"-\" \"curl/8\"", ""), NO_KEY),
        (keyed("header", "Referer"), ENVOY, NO_KEY),
        (keyed("header", "X-Api-Key"), CADDY, NO_KEY),
        (keyed("header", "Authorization"), &redacted, NO_KEY),
        (keyed("header", "X-Api-Key"), &redacted, ""),
        (breaker.into(), &CADDY.replace("status", "code"), "it needs statuses"),
    ] {
        let replay = Replay::new(&rules, line.repeat(2));
        assert_eq!((replay.blind_spots(), &*replay.decisions()), (vec![reason.to_owned()], "pass, pass"), "{rules}");
    }
}

#[test]
fn caddys_error_line_is_not_a_second_request() {
    let from = |logger| CADDY.replace(r#""ts""#, &format!(r#""logger":"{logger}","ts""#));
    let report = Replay::new("{}", from("http.log.error.log0") + &from("http.log.access.log0"));
    let report = report.json_with(&["--skip-bad-lines"]);
    assert_eq!((&report["calls"], &report["skippedLines"]), (&1.into(), &1.into()));
}

#[test]
fn a_key_is_the_same_however_it_is_escaped() {
    let agents: [&[u8]; 3] = [
        br"\x22\xC3\xA9\xFF\x5C\xF0\x9F\x98\x80",
        br#"\"\u00e9\xff\\\ud83d\ude00"#,
        b"\\\"\xc3\xa9\xff\\\\\xf0\x9f\x98\x80",
    ];
    let line = logged("::1", 0, "GET /items", 200);
    let (before, after) = line.split_once("curl/8").unwrap();
    let log = agents.map(|agent| [before.as_bytes(), agent, after.as_bytes()].concat()).concat();
    assert_eq!(
        Replay::new(&keyed("header", "User-Agent"), log).decisions(),
        "pass, block gatewayFlow, block gatewayFlow"
    );

    let log = [r"GET /a/\xC3\xA9", "GET /a/é", "GET /a/%C3%A9"].map(|request| logged("::1", 0, request, 200)).concat();
    let replay = Replay::new("paramFlow: {resource: '/a/{name}', paramIdx: 0, count: 1}", log);
    assert_eq!(replay.decisions(), "pass, block paramFlow, block paramFlow");
}

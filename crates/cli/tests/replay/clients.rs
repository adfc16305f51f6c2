//! Which field of a log, and which hop of a forwarded list, is the client.

use crate::{PER_CLIENT, Replay, logged};

/// The origin of a log's one request, or the error.
fn client(line: &str, options: &[&str]) -> Result<String, String> {
    let replay = Replay::new("flow: {resource: /items, count: 0}", line);
    let report: serde_json::Value = serde_json::from_str(&replay.run(&[options, &["--json"]].concat())?).unwrap();
    assert_eq!(report["blocked"], 1, "{line}");
    Ok(report["mostBlockedOrigins"][0]["origin"].as_str().unwrap_or("none").into())
}

fn from(client: &str) -> String {
    logged(client, 0, "GET /items", 200)
}

#[test]
fn a_compose_prefix_is_not_the_client() {
    assert_eq!(Replay::new(PER_CLIENT, include_str!("logs/compose-prefix.log")).decisions(), "pass, pass, pass");
}

#[test]
fn what_container_tools_put_before_a_line_is_taken_off_in_any_format() {
    let time = "2026-10-10T12:00:00.123456789Z ";
    let prefixes =
        ["shop_web_1 | ", "\x1b[36mweb-1  | \x1b[0m", "\x1b[36mweb-1  |\x1b[0m ", "[pod/web-1/nginx] ", time, "a | "];
    for line in [&from("192.0.2.1"), include_str!("logs/envoy.log"), include_str!("logs/caddy.jsonl")] {
        for prefix in prefixes.into_iter().chain([&*format!("web-1  | {time}")]) {
            assert_eq!(client(&format!("{prefix}{line}"), &[]).unwrap(), "192.0.2.1", "{prefix}{line}");
        }
    }
    let format = ["--format", "$remote_addr | $msec | $request"];
    assert_eq!(client("192.0.2.1 | 1791665736.5 | GET /items HTTP/1.1", &format).unwrap(), "192.0.2.1");
}

#[test]
fn a_port_is_not_part_of_the_client() {
    assert_eq!(
        Replay::new(PER_CLIENT, include_str!("logs/client-port.log")).decisions(),
        "pass, block flow, block flow"
    );
    for (spelling, origin) in [
        ("[2001:db8::1]:50001", "2001:db8::/64"),
        ("[2001:DB8::1]", "2001:db8::/64"),
        ("2001:db8::1:80", "2001:db8::/64"),
        ("fe80::1%eth0", "fe80::/64"),
        ("[::ffff:192.0.2.1]:1", "192.0.2.1"),
        ("client.example:50001", "client.example"),
        ("shop.example:443 192.0.2.1:50001", "192.0.2.1"),
        ("172.17.0.2:80 192.0.2.1", "192.0.2.1"),
        ("unix:", "unix:"),
        ("-", "none"),
    ] {
        assert_eq!(client(&from(spelling), &[]).unwrap(), origin, "{spelling}");
    }
    assert_eq!(client(&from("192.0.2.1").replace("- -", "ident frank"), &[]).unwrap(), "192.0.2.1");
}

#[test]
fn a_line_whose_client_is_in_doubt_is_an_error_that_says_how_to_name_the_format() {
    for start in [
        "Oct 10 12:00:00 edge nginx: 192.0.2.1",
        "web-1",
        "web-1 - 192.0.2.1",
        "shop.example - 192.0.2.1",
        "10.0.0.5 192.0.2.1",
        "access.log:192.0.2.1",
        "stdout F 192.0.2.1",
        "192.0.2.999",
    ] {
        let error = client(&from(start), &[]).unwrap_err();
        assert!(error.starts_with("error: calls: line 1: ") && error.contains("--format"), "{start}: {error}");
    }
    let format = ["--format", r#"$syslog nginx: $remote_addr - $remote_user [$time_local] "$request""#];
    assert_eq!(client(&from("Oct 10 12:00:00 edge nginx: 192.0.2.1"), &format).unwrap(), "192.0.2.1");
}

#[test]
fn the_forwarded_list_is_read_from_the_right_while_the_hops_are_trusted() {
    let line = |peer, hops| format!("{} \"{hops}\"", from(peer).trim_end());
    for (peer, hops, origin) in [
        ("10.0.0.1", "203.0.113.9, 192.0.2.1", "192.0.2.1"),
        ("10.0.0.1", "203.0.113.9,192.0.2.1:7, 10.0.0.2", "192.0.2.1"),
        ("198.51.100.1", "192.0.2.1", "198.51.100.1"),
        ("10.0.0.1", "192.0.2.1, unknown", "10.0.0.1"),
        ("10.0.0.1", "192.0.2.1, 192.168.0.1", "192.168.0.1"),
        ("10.0.0.1", "-", "10.0.0.1"),
        ("unix:", "192.0.2.1", "192.0.2.1"),
    ] {
        for proxies in ["10.0.0.0/8", "::1,::ffff:10.0.0.0/104"] {
            let found = client(&line(peer, hops), &["--format", "main", "--trusted-proxy", proxies]);
            assert_eq!(found.unwrap(), origin, "{peer} {hops}");
        }
    }
    assert_eq!(client(&line("10.0.0.1", "192.0.2.1"), &["--format", "main"]).unwrap(), "10.0.0.1");
    let error = client(&line("10.0.0.1", "192.0.2.1"), &["--trusted-proxy", "10.0.0.1"]).unwrap_err();
    assert!(error.contains("x-forwarded-for") && error.contains("--format"), "{error}");
}

#[test]
fn with_no_peer_the_client_is_the_last_hop_that_is_not_a_proxy() {
    let envoy = |hops| include_str!("logs/envoy.log").replace("192.0.2.1", hops);
    assert_eq!(client(&envoy("203.0.113.9,192.0.2.1,10.0.0.1"), &[]).unwrap(), "192.0.2.1");
    assert_eq!(client(&from("203.0.113.9, 192.0.2.1, 10.0.0.1"), &[]).unwrap(), "192.0.2.1");
    assert_eq!(client(&envoy("203.0.113.9,192.0.2.1"), &["--trusted-proxy", "192.0.2.1"]).unwrap(), "203.0.113.9");
    assert_eq!(client(&envoy("-"), &[]).unwrap(), "none");
    assert_eq!(Replay::new(PER_CLIENT, envoy("-")).blind_spots(), ["some lines name no client"]);
}

#[test]
fn another_header_can_name_the_client() {
    let format = r#"$remote_addr $msec "$request" "$http_forwarded""#;
    let line = r#"::1 1791665736.5 "GET /items" "for=203.0.113.9, proto=https;For=\x22192.0.2.1:_abc\x22""#;
    let options = ["--format", format, "--trusted-proxy", "::1", "--forwarded-header", "Forwarded"];
    assert_eq!(client(line, &options).unwrap(), "192.0.2.1");
}

#[test]
fn caddys_own_choice_of_client_stands_unless_proxies_are_named() {
    let fields =
        r#""remote_ip":"10.0.0.1","headers":{"X-Forwarded-For":["203.0.113.9, 192.0.2.7","10.0.0.2"]},"method""#;
    let line = include_str!("logs/caddy.jsonl").replace(r#""method""#, fields);
    assert_eq!(client(&line, &[]).unwrap(), "192.0.2.1");
    assert_eq!(client(&line, &["--trusted-proxy", "10.0.0.0/8"]).unwrap(), "192.0.2.7");
    assert_eq!(client(&line.replace("client_ip", "other"), &[]).unwrap(), "10.0.0.1");
    assert!(client(&line.replace("_ip", ""), &[]).unwrap_err().contains("no client"));
}

//! Access logs of nginx and Apache.

use crate::{Replay, logged};

/// The decisions on requests from one client in one second.
fn decisions(rules: &str, requests: &[&str]) -> String {
    Replay::new(rules, String::from_iter(requests.iter().map(|request| logged("192.0.2.1", 0, request, 200))))
        .decisions()
}

#[test]
fn paths_are_matched_to_the_rules_templates() {
    let rules = "flow: [{resource: '/users/{id}', count: 1}, {resource: '/files/{*path}', count: 0}]";
    let requests = ["GET /users/1", "GET /users/2?x=/y", "GET /users/2/posts", "GET http://shop/files/a/b"];
    assert_eq!(decisions(rules, &requests), "pass, block flow, pass, block flow");
}

#[test]
fn a_listed_route_takes_its_requests_from_a_template() {
    let replay = Replay::new("flow: {resource: '/users/{id}', count: 0}", logged("::1", 0, "GET /users/me", 200));
    assert_eq!(replay.run(&["--decisions", "--route", "/users/me"]).unwrap(), "pass\n");
    assert!(replay.run(&["--route", "/users/{id"]).unwrap_err().starts_with("error: --route \"/users/{id\": "));
}

#[test]
fn a_rule_on_a_method_applies_beside_the_templates_and_get_covers_head() {
    let rules = "flow: [{resource: 'GET:/orders', count: 1}, {resource: /orders, count: 2}]";
    let requests = ["GET /orders", "HEAD /orders", "POST /orders", "POST /orders"];
    assert_eq!(decisions(rules, &requests), "pass, block flow, pass, block flow");
}

#[test]
fn path_parameters_are_the_arguments_decoded_and_by_value() {
    let rules = "paramFlow: {resource: '/shops/{shop}/items/{id}', paramIdx: 1, count: 1}";
    let requests = ["GET /shops/a/items/7", "GET /shops/b/items/007", "GET /shops/a/items/%37", "GET /shops/a/items/8"];
    assert_eq!(decisions(rules, &requests), "pass, block paramFlow, block paramFlow, pass");
}

#[test]
fn the_client_is_the_origin_and_an_ipv6_one_is_its_network() {
    let clients = ["192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "proxy.example"];
    let log = clients.map(|client| logged(client, 0, "GET /", 200)).concat();
    let report = Replay::new("flow: {resource: /, count: 1, limitApp: other}", log).json();
    assert_eq!((&report["blocked"], &report["mostBlockedOrigins"][0]["origin"]), (&1.into(), &"2001:db8::/64".into()));
}

#[test]
fn a_seconds_requests_are_spread_evenly_over_it() {
    let rules = "flow: {resource: /, count: 2, controlBehavior: pace}";
    assert_eq!(decisions(rules, &["GET /"; 4]), "pass, wait 250, wait 500, block flow");
}

#[test]
fn a_server_error_is_a_failure_and_a_client_error_is_not() {
    let log = [404, 404, 502, 200].map(|status| logged("::1", 0, "GET /", status)).concat();
    let rules = "degrade: {resource: /, grade: error-count, count: 0, timeWindow: 9, minRequestAmount: 1}";
    assert_eq!(Replay::new(rules, log).decisions(), "pass, pass, pass, block degrade");
}

#[test]
fn gateway_rules_on_api_groups_read_the_address_the_query_and_the_logged_headers() {
    let rules = |key: &str| {
        let group = "apiGroups: {apiName: api, predicateItems: [{pattern: '/api/**', matchStrategy: ant}]}";
        format!("{group}\ngatewayFlow: {{resource: api, resourceMode: 1, count: 1, paramItem: {key}}}")
    };
    let log = [
        logged("192.0.2.1", 0, "GET /api/a?key=1", 200),
        logged("192.0.2.1", 0, "GET //%61pi/b?key=2", 200).replace("curl", r#"say \"hi\""#),
        logged("192.0.2.2", 0, "GET /api/c?key=%31", 200).replace("curl", "wget"),
        logged("192.0.2.3", 0, "GET /api", 200),
        logged("192.0.2.1", 0, "GET /about?key=1", 200),
    ];
    for (key, refused) in [
        ("{parseStrategy: client-ip}", 1),
        ("{parseStrategy: query, fieldName: key}", 2),
        ("{parseStrategy: header, fieldName: User-Agent}", 3),
    ] {
        let mut expected = ["pass"; 5];
        expected[refused] = "block gatewayFlow";
        assert_eq!(Replay::new(&rules(key), log.concat()).decisions(), expected.join(", "), "{key}");
    }
}

#[test]
fn the_report_names_the_rules_that_a_log_cannot_judge() {
    let rules = "
flow:
- {resource: '/a/{id}', count: 9}
- {resource: '/a/{id}', count: 9, grade: concurrency}
- {resource: '/a/{name}', count: 9}
- {resource: '/b/.*', count: 9, regex: true}
degrade: {resource: '/a/{id}', count: 100, timeWindow: 1}
system: {avgRt: 100}
gatewayFlow: {resource: '/a/{id}', count: 0, paramItem: {parseStrategy: cookie, fieldName: s, required: true}}
";
    let replay = Replay::new(rules, logged("::1", 0, "GET /a/1", 200) + &logged("::1", 0, "GET /b/1", 200));
    let times = "it needs response times";
    let conflict = r#"it conflicts with the route "/a/{id}""#;
    let routes = "some requests match no known route; name the routes with --route";
    assert_eq!(replay.blind_spots(), ["", times, conflict, routes, times, times, "its key is not in the recording"]);
    assert_eq!(replay.decisions(), "pass, pass");
}

#[test]
fn lines_a_little_out_of_order_are_sorted_and_time_zones_are_read() {
    let log = [logged("::1", 30, "GET /", 200), logged("::1", 0, "GET /", 200), logged("::1", 30, "GET /", 200)];
    let log = log[..2].concat() + &log[2].replace("12:00:30 +0000", "14:00:30 +0200");
    assert_eq!(Replay::new("flow: {resource: /, count: 1}", log).decisions(), "pass, pass, block flow");
}

#[test]
fn a_stray_late_line_is_counted_and_a_log_in_the_wrong_order_is_refused() {
    let log =
        |seconds: std::ops::Range<u32>| String::from_iter(seconds.map(|second| logged("::1", second, "GET /", 200)));
    let report = Replay::new("{}", log(1000..1200) + &log(0..1)).json();
    assert_eq!((&report["calls"], &report["lateLines"]), (&201.into(), &1.into()));
    let error = Replay::new("{}", log(1000..1200) + &log(0..200)).run(&[]).unwrap_err();
    assert!(error.contains("line 300: ") && error.contains("sort the input by time"), "{error}");
}

#[test]
fn what_real_servers_log_is_read() {
    let log: [&[u8]; 5] = [
        b"192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] \"GET / HTTP/1.0\" 200 -",
        b"192.0.2.1 - a [b] c [10/Oct/2026:12:00:00 +0000] \"GET / HTTP/2.0\" 200 1 \"-\" \"\xff\" \"-\" 0.003",
        b"192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] \"-\" 408 0 \"-\" \"-\"",
        b"192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] \"\" 400 0 \"-\" \"-\"",
        b"192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] \"\\x16\\x03\\\"\\\\\" 400 0 \"-\" \"-\"",
    ];
    let replay = Replay::new("flow: {resource: /, count: 0}", log.join(&b'\n'));
    assert_eq!(replay.decisions(), "block flow, block flow, pass, pass, pass");
}

#[test]
fn a_line_of_another_shape_is_an_error_with_its_number() {
    let good = logged("::1", 0, "GET /", 200);
    for (bad, cause) in
        [("upstream timed out".to_owned(), "combined access log"), (good.replace("Oct", "Okt"), "the time")]
    {
        let error = Replay::new("{}", good.clone() + &bad).run(&[]).unwrap_err();
        assert!(error.starts_with("error: calls: line 2: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn the_client_is_found_after_a_virtual_host_and_in_a_forwarded_list() {
    let clients = [
        "example.com:443 192.0.2.1",
        "example.com:443 192.0.2.2",
        "example.com 192.0.2.1",
        "192.0.2.2, 10.0.0.1",
        "example.com:443 client.example",
        "client.example",
    ];
    let log = clients.map(|client| logged(client, 0, "GET /", 200)).concat();
    let decisions = Replay::new("flow: {resource: /, count: 1, limitApp: other}", log).decisions();
    assert_eq!(decisions, "pass, pass, block flow, block flow, pass, block flow");
}

#[test]
fn a_request_with_spare_spaces_or_no_status_is_a_call_of_its_route() {
    let log = logged("::1", 0, "GET  /a", 200) + &logged("::1", 0, "GET /a", 200).replace(" 200 ", " - ");
    assert_eq!(Replay::new("flow: {resource: /a, count: 0}", log).decisions(), "block flow, block flow");
}

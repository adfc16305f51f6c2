//! Whatever a line holds, it is refused or played, and never causes a panic.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use tower_sentinel_core::Rules;

use super::{log::Proxies, player::Player, reader::Reader, routes::Routes};

const RULES: &str = r#"{
    "flow": [{"resource": "GET:/a/{id}", "count": 5, "controlBehavior": 3}, {"resource": "/a/{id}", "count": 1e18}],
    "paramFlow": [{"resource": "/a/{id}", "paramIdx": -1, "count": 1e12, "controlBehavior": 2}],
    "apiGroups": [{"apiName": "all", "predicateItems": [{"pattern": "/**", "matchStrategy": 1}]}],
    "gatewayFlow": [
        {"resource": "all", "count": 9, "paramItem": {"parseStrategy": 2, "fieldName": "User-Agent"}},
        {"resource": "all", "count": 9, "paramItem": {"parseStrategy": 3, "fieldName": "q"}}
    ]
}"#;
const LOG_LINE: &str =
    r#"::1 - bob [10/Oct/2026:13:55:36 -0700] "GET http://h/a/%37?q=é HTTP/1.1" 200 5 "-" "a \"b\"""#;
const ENVOY_LINE: &str =
    r#"web-1 | [2026-10-10T20:55:36.120Z] "GET /a/7 HTTP/2" 200 - 0 1 3 2 "[::1]:5,10.0.0.1" "é" "i" "h" "-""#;
const CADDY_LINE: &str = r#"{"ts":1791665736.5,"request":{"remote_ip":"::1","method":"GET","uri":"/a/\ud83d\ude00?q=\u00e9",
    "headers":{"User-Agent":["a","é"]}},"duration":3e-3,"status":502}"#;
const FORMAT: &str =
    r#"log_format a '$remote_addr $remote_ident $remote_user [$time_local] ' "\"${request}\" $status $é";"#;
const JSON_FORMAT: &str = r#"{"ts":$msec,"request":{"method":["$request_method"],"uri":"$a$uri","headers":$headers}}"#;
const TRACE_LINE: &str = r#"{"at": 5, "resource": "/a/{id}", "rt": 1, "count": 2, "origin": "é", "args": [1, ["x"]]}"#;

/// `line`, with a few stretches replaced by text that means something to a parser.
fn damaged(line: &'static str) -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), 0..6_usize, r#"["\\\[\]{} /:%?é-]{0,3}|[0-9]{1,14}|\PC"#);
    prop::collection::vec(edit, 0..4).prop_map(move |edits| {
        let mut line = line.to_owned();
        for (place, length, text) in edits {
            let start = line.floor_char_boundary(place.index(line.len()));
            line.replace_range(start..line.floor_char_boundary(start + length), &text);
        }
        line
    })
}

fn any_line() -> impl Strategy<Value = String> {
    prop_oneof![damaged(LOG_LINE), damaged(ENVOY_LINE), damaged(CADDY_LINE), damaged(TRACE_LINE)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_line_causes_a_panic(lines in prop::collection::vec(any_line(), 30)) {
        let rules = Rules::from_json(RULES).unwrap();
        let mut player = Player::new(rules.clone(), Routes::new(&rules, &[]).unwrap()).unwrap();
        let read = |line: &String| Reader::new(None, &rules, &Proxies::default()).unwrap().read(line);
        let records: Vec<_> = lines.iter().flat_map(read).collect();
        let count = records.len() as u64;
        (0..).zip(records).for_each(|(number, record)| drop(player.play(number, record).unwrap()));
        prop_assert_eq!(player.counters.total.calls(), count);
    }

    #[test]
    fn no_format_causes_a_panic(
        format in damaged(FORMAT).prop_union(damaged(JSON_FORMAT)),
        lines in prop::collection::vec(any_line(), 10),
    ) {
        if let Ok(mut reader) = Reader::new(Some(&format), &Rules::from_json(RULES).unwrap(), &Proxies::default()) {
            lines.iter().for_each(|line| drop(reader.read(line)));
        }
    }

    #[test]
    fn no_template_causes_a_panic(templates in prop::collection::vec("(GET:)?/([a/{}*é:]|\\{a\\}){0,40}", 1..6)) {
        let rules: Rules = templates.iter().map(|name| tower_sentinel_core::rules::FlowRule::qps(name, 1)).collect();
        prop_assert!(Routes::new(&rules, &[]).is_ok());
    }
}

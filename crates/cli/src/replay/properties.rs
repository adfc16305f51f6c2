//! Whatever a line holds, it is refused or played, and never causes a panic.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use tower_sentinel_core::Rules;

use super::{access_log::LogReader, player::Player, routes::Routes, trace};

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

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_line_causes_a_panic(lines in prop::collection::vec(damaged(LOG_LINE).prop_union(damaged(TRACE_LINE)), 30)) {
        let rules = Rules::from_json(RULES).unwrap();
        let mut player = Player::new(rules.clone(), Routes::new(&rules, &[]).unwrap()).unwrap();
        let mut log = LogReader::default();
        let records: Vec<_> = lines.iter().flat_map(|line| [log.parse(line), trace::parse(line)]).flatten().collect();
        let count = records.len() as u64;
        (0..).zip(records).for_each(|(number, record)| drop(player.play(number, record).unwrap()));
        prop_assert_eq!(player.counters.total.calls(), count);
    }

    #[test]
    fn no_template_causes_a_panic(templates in prop::collection::vec("(GET:)?/([a/{}*é:]|\\{a\\}){0,40}", 1..6)) {
        let rules: Rules = templates.iter().map(|name| tower_sentinel_core::rules::FlowRule::qps(name, 1)).collect();
        prop_assert!(Routes::new(&rules, &[]).is_ok());
    }
}

//! What real files hold.

use std::time::Duration;

use tower_sentinel::{
    config::Format,
    rules::{RuleKind::*, *},
};

use crate::{SAMPLES, read, sample};

fn only(rule: impl Into<Rule>) -> Rules {
    Rules::new().with(rule)
}

#[test]
fn the_three_formats_give_the_same_rules_in_any_encoding_and_line_end() {
    assert_eq!(sample().len(), 9);
    for (format, text) in SAMPLES {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for content in [text.into(), marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let reading = format.read(content, None).unwrap();
            assert_eq!((reading.rules, reading.warnings), (sample(), vec![]), "{format:?}");
        }
    }
}

#[test]
fn json_may_have_comments_and_trailing_commas_but_slashes_in_text_are_text() {
    let json = "\u{feff}[ // 限流\n {\"resource\": \"GET:http://stock/*/x\", /* per second */ \"count\": 3,}, ]";
    assert_eq!(read(Flow, json), only(FlowRule::qps("GET:http://stock/*/x", 3)));
}

#[test]
fn a_stated_kind_reads_a_list_a_single_rule_or_a_document() {
    let rule = r#"{"resource": "a", "count": 1}"#;
    for json in [format!("[{rule}]"), rule.into(), format!(r#"{{"flow": [{rule}], "degrade": []}}"#)] {
        assert_eq!(read(Flow, &json), only(FlowRule::qps("a", 1)));
    }
    for (format, text) in [(Format::Yaml, "- resource: a\n  count: 1"), (Format::Toml, "resource = 'a'\ncount = 1")] {
        assert_eq!(format.read(text, Some(Flow)).unwrap().rules, only(FlowRule::qps("a", 1)));
    }
}

#[test]
fn numbers_and_flags_may_be_text_and_nulls_are_defaults() {
    let json = r#"{"resource": "a", "count": " 5 ", "grade": "0", "strategy": 0.0, "shadow": "TRUE",
        "limitApp": "", "refResource": null, "controlBehavior": null, "clusterConfig": null, "statIntervalMs": ""}"#;
    assert_eq!(read(Flow, json), only(FlowRule::concurrency("a", 5).shadow()));
}

#[test]
fn keys_and_names_of_codes_may_be_in_any_case_and_style() {
    let json = r#"{"Param_Flow": [], "gw-flow": null, "FLOW": [{"Resource": "a", "COUNT": 9, "limit-app": "Other",
        "control_behavior": "WarmUp", "warm_up_period_sec": 30, "grade": "QPS"}]}"#;
    let rule = FlowRule::qps("a", 9).per_origin().warm_up(Duration::from_secs(30));
    assert_eq!(Rules::from_json(json).unwrap(), only(rule));
}

#[test]
fn minus_one_switches_a_system_limit_off() {
    let json = r#"{"qps": 40.0, "avgRt": -1, "maxThread": "-1", "highestSystemLoad": -1.0, "highestCpuUsage": -1.0}"#;
    assert_eq!(read(System, json), only(SystemRule::new().qps(40)));
}

#[test]
fn of_rules_that_differ_only_in_id_the_first_is_kept() {
    let json = r#"[{"id": 1, "resource": "a", "count": 1}, {"resource": "b", "count": 1},
        {"id": 2, "resource": "a", "count": 1.0}, {"resource": "a", "count": 1, "shadow": true}]"#;
    let kept = [FlowRule::qps("a", 1).id("1"), FlowRule::qps("b", 1), FlowRule::qps("a", 1).shadow()];
    assert_eq!(read(Flow, json), Rules::from_iter(kept));
    let twice: Rules = sample().iter().chain(sample().iter()).collect();
    assert_eq!(twice.validated().unwrap(), sample());
}

#[test]
fn the_dashboards_own_fields_and_nested_rule_load_without_a_warning() {
    let json = r#"[{"app": "shop", "gmtCreate": 1700000000000, "gmtModified": null, "id": 4, "ip": "192.0.2.7",
        "port": 8719, "resource": "hot", "paramFlowItemList": [{"object": "x", "count": 9}],
        "rule": {"resource": "hot", "paramIdx": -1, "count": 2.0, "limitApp": "default", "clusterMode": false,
            "clusterConfig": {"sampleCount": 10, "thresholdType": 0, "windowIntervalMs": 1000},
            "paramFlowItemList": [{"$ref": "$[0].paramFlowItemList[0]"}]}}]"#;
    let reading = Format::Json.read(json, Some(ParamFlow)).unwrap();
    assert_eq!(reading.rules, only(ParamFlowRule::new("hot", -1, KeyedLimit::qps(2).item("x", 9)).id("4")));
    assert_eq!(reading.warnings, []);
}

#[test]
fn the_dashboards_interval_is_in_its_unit() {
    for (unit, seconds) in [(0, 2), (1, 120), (2, 7200), (3, 172_800)] {
        let rules =
            read(GatewayFlow, &format!(r#"{{"resource": "r", "count": 1, "interval": 2, "intervalUnit": {unit}}}"#));
        assert_eq!(rules.gateway_flow[0].limit.interval, Duration::from_secs(seconds));
    }
}

#[test]
fn typed_items_are_spelled_as_their_arguments_are() {
    let json = r#"{"resource": "a", "paramIdx": 0, "count": 1, "paramFlowItemList": [
        {"object": "007", "classType": "java.lang.Long", "count": 2}, {"object": "008", "count": 3},
        {"object": "TRUE", "classType": "boolean", "count": 4}, {"object": 9, "count": 5}]}"#;
    let limit = KeyedLimit::qps(1).item(7, 2).item("008", 3).item(true, 4).item(9, 5);
    assert_eq!(read(ParamFlow, json).param_flow[0].limit, limit);
}

#[test]
fn authority_lists_are_trimmed_and_all_kept() {
    let json =
        r#"[{"resource": "a", "limitApp": " web, app,,web"}, {"resource": "a", "limitApp": ["bot"], "strategy": 1}]"#;
    let rules = [AuthorityRule::allow("a", ["web", "app"]), AuthorityRule::deny("a", ["bot"])];
    assert_eq!(read(Authority, json), Rules::from_iter(rules));
}

#[test]
fn nested_predicates_are_one_group() {
    let json = r#"{"apiName": "g", "predicateItems": [{"pattern": "/a"}, {"items": [{"pattern": "/b/**", "matchStrategy": 1}]}]}"#;
    let paths = [PathMatch::Exact("/a".into()), PathMatch::Ant("/b/**".into())];
    assert_eq!(read(RuleKind::ApiGroup, json), only(tower_sentinel::rules::ApiGroup::new("g", paths)));
}

#[test]
fn a_cluster_count_is_the_total_unless_there_is_a_flow_id() {
    let config = |json: &str| {
        let rule = format!(r#"{{"resource": "a", "count": 1, "clusterMode": true, "clusterConfig": {json}}}"#);
        read(Flow, &rule).flow[0].cluster.clone().unwrap()
    };
    assert_eq!(config("null"), ClusterConfig::total());
    assert_eq!(config("{}"), ClusterConfig::total());
    assert_eq!(config(r#"{"flowId": 7}"#), ClusterConfig::per_replica().flow_id(7));
    assert_eq!(config(r#"{"flowId": 7, "thresholdType": 1}"#), ClusterConfig::total().flow_id(7));
}

#[test]
fn yaml_rules_can_share_settings_through_an_anchor() {
    let yaml = "flow:\n- &slow {resource: a, count: 5, statIntervalMs: 60000}\n- <<: *slow\n  resource: b\n";
    let rules = ["a", "b"].map(|name| FlowRule::qps(name, 5).per(Duration::from_secs(60)));
    assert_eq!(Format::Yaml.read(yaml, None).unwrap().rules, Rules::from_iter(rules));
}

#[test]
fn rules_can_be_part_of_an_applications_own_configuration() {
    #[derive(serde::Deserialize)]
    struct Settings {
        rules: Rules,
    }
    let settings: Settings = serde_json::from_str(&format!(r#"{{"rules": {}}}"#, SAMPLES[0].1)).unwrap();
    assert_eq!(settings.rules, sample());
}

#[test]
fn a_value_that_yaml_could_read_as_a_number_keeps_its_spelling() {
    let items = "[{object: +8613800, count: 1}, {object: 0x1F, count: 2}, {object: 1.10, count: 3}]";
    let yaml = format!("{{resource: sms, paramIdx: 0, count: 9, paramFlowItemList: {items}}}");
    let rules = Format::Yaml.read(yaml, Some(RuleKind::ParamFlow)).unwrap().rules;
    assert_eq!(Vec::from_iter(rules.param_flow[0].limit.items.keys()), ["+8613800", "0x1F", "1.10"]);
}

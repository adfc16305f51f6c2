//! A refusal says what is wrong, and where.

use std::time::Duration;

use tower_sentinel::{
    config::{Format, RuleFile},
    rules::{FlowRule, RuleKind::*, Rules},
};

use crate::{SAMPLES, assert_says, refusal};

#[test]
fn an_error_names_the_file_line_rule_and_field_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    for ((_, text), name) in SAMPLES.into_iter().zip(["a.json", "a.YML", "a.toml"]) {
        for (good, bad, kind, index, field) in [
            ("800", "-800", Flow, 2, "maxQueueingTimeMs"),
            ("x-api-key", "x api", GatewayFlow, 0, "paramItem.fieldName"),
        ] {
            let path = folder.path().join(name);
            std::fs::write(&path, text.replace(good, bad)).unwrap();
            let error = RuleFile::new(&path).read().unwrap_err();
            let line = text.lines().position(|line| line.contains(good)).unwrap() + 1;
            assert_eq!((error.file(), error.line()), (path.to_str(), Some(line)), "{error}");
            assert_eq!((error.kind(), error.index(), error.field()), (Some(kind), Some(index), Some(field)));
        }
    }
}

#[test]
fn the_line_is_found_under_a_nested_rule_and_past_duplicates() {
    let rule = r#"{"resource": "a", "limitApp": "x"}"#;
    let json = format!("[{rule},\n{rule},\n{{\"id\": 1, \"rule\": {{\n\"resource\": \"b\",\n\"Limit_App\": \",\"}}}}]");
    let error = refusal(Authority, &json);
    assert_eq!((error.line(), error.index(), error.field()), (Some(5), Some(2), Some("limitApp")));
}

#[test]
fn a_misspelling_is_refused_with_the_right_spelling() {
    assert_says(
        &Rules::from_json("{\n\"flows\": []}").unwrap_err(),
        "line 2: flows: unknown key; did you mean `flow`?",
    );
    assert_says(&Rules::from_json(r#"{"limits": []}"#).unwrap_err(), "a document has flow, degrade");
    for (kind, member, real) in [
        (Flow, r#""limitAp": "web""#, "limitApp"),
        (Flow, r#""cuont": 5"#, "count"),
        (Flow, r#""warmUpPeriod": 60"#, "warmUpPeriodSec"),
        (Flow, r#""cluster": true"#, "clusterMode"),
        (Flow, r#""controlBehaviour": 2"#, "controlBehavior"),
        (Flow, r#""clusterMode": true, "clusterConfig": {"flowIdd": 2}"#, "flowId"),
        (GatewayFlow, r#""maxQueueingTimeMs": 20"#, "maxQueueingTimeoutMs"),
        (GatewayFlow, r#""paramItem": {"parseStratgy": 2}"#, "parseStrategy"),
    ] {
        let error = refusal(kind, &format!(r#"{{"resource": "a", "count": 1, {member}}}"#));
        assert_says(&error, &format!("did you mean `{real}`?"));
    }
}

#[test]
fn a_file_of_the_go_or_rust_port_is_refused_with_the_cause() {
    for (kind, json, field) in [
        (Flow, r#"{"resource": "a", "tokenCalculateStrategy": 0, "threshold": 50}"#, "threshold"),
        (Flow, r#"{"resource": "a", "count": 5, "control_strategy": "Throttling"}"#, "control_strategy"),
        (Degrade, r#"{"resource": "a", "strategy": 1, "retryTimeoutMs": 300, "threshold": 0.4}"#, "threshold"),
        (ParamFlow, r#"{"resource": "a", "count": 5, "paramIndex": 0}"#, "paramIndex"),
        (System, r#"{"metricType": 3, "triggerCount": 900}"#, "triggerCount"),
    ] {
        let error = refusal(kind, json);
        assert_eq!(error.field(), Some(field));
        assert_says(&error, "Go and Rust ports");
    }
}

#[test]
fn a_field_of_another_kind_is_refused_if_dropping_it_would_change_the_rule() {
    let param = r#"{"resource": "a", "paramIdx": 0, "count": 2, "durationInSec": 60}"#;
    assert_says(&refusal(Flow, param), "paramIdx (on \"a\"): is a field of param-flow rules");
    assert_says(&refusal(Authority, r#"{"resource": "a", "limitApp": "default", "count": 2}"#), "count");
    assert_says(&refusal(GatewayFlow, r#"{"resource": "a.*", "count": 2, "regex": true}"#), "regex");
    assert_says(&refusal(Flow, r#"{"resource": "a", "count": 2, "enabled": false}"#), "would be enforced");
}

#[test]
fn an_unstated_kind_is_refused_with_the_ways_to_state_it() {
    for json in [r#"[{"resource": "a", "count": 1}]"#, r#"{"resource": "a", "count": 1}"#] {
        assert_says(&Rules::from_json(json).unwrap_err(), "--kind flow");
    }
    assert_says(&refusal(Flow, r#"{"system": [{"qps": 1}]}"#), "the kind was stated as flow");
}

#[test]
fn only_an_explicit_empty_list_or_object_means_no_rules() {
    let empty = [(Format::Json, "[]"), (Format::Json, "{}"), (Format::Yaml, "flow: []"), (Format::Toml, "flow = []")];
    for (format, text) in empty {
        assert_eq!(format.read(text, None).unwrap().rules, Rules::new());
    }
    for (format, texts) in [
        (Format::Json, [" ", "// soon", "null"]),
        (Format::Yaml, ["", "---", "flow:"]),
        (Format::Toml, ["", "\n", "# soon"]),
    ] {
        texts.iter().for_each(|text| assert_says(&format.read(text, None).unwrap_err(), "nothing to read"));
    }
}

#[test]
fn each_invalid_value_is_refused_at_its_field() {
    let (flow, param) = (r#""count": 5"#, r#""count": 5, "paramIdx": 0"#);
    let degrade = r#""count": 5, "timeWindow": 1"#;
    for (kind, base, members, field) in [
        (Flow, r#""grade": 1"#, r#""strategy": 0"#, "count"),
        (Flow, r#""grade": 1"#, r#""count": -1"#, "count"),
        (Flow, r#""grade": 1"#, r#""count": "NaN""#, "count"),
        (Flow, r#""controlBehavior": 2"#, r#""count": 1e-30"#, "count"),
        (Flow, flow, r#""Count": 6"#, "count"),
        (Flow, flow, r#""grade": 2"#, "grade"),
        (Flow, flow, r#""controlBehavior": "slowly""#, "controlBehavior"),
        (Flow, flow, r#""strategy": 1"#, "refResource"),
        (Flow, flow, r#""statIntervalMs": 0"#, "statIntervalMs"),
        (Flow, flow, r#""statIntervalMs": 1e12"#, "statIntervalMs"),
        (Flow, flow, r#""statIntervalMs": 2000, "controlBehavior": 1"#, "statIntervalMs"),
        (Flow, flow, r#""statIntervalMs": 10, "sampleCount": 11"#, "sampleCount"),
        (Flow, flow, r#""controlBehavior": 2, "maxQueueingTimeMs": 0"#, "maxQueueingTimeMs"),
        (Flow, flow, r#""tiers": {"pro": -1}"#, "tiers"),
        (Flow, flow, r#""tiers": {"pro": 1, "pro": 2}"#, "tiers"),
        (Flow, flow, r#""tiers": ["pro"]"#, "tiers"),
        (Flow, flow, r#""counts": "tokens""#, "counts"),
        (Flow, flow, r#""period": "week""#, "period"),
        (Flow, flow, r#""period": "day", "statIntervalMs": 5"#, "statIntervalMs"),
        (Flow, flow, r#""period": "day", "grade": 0"#, "period"),
        (Flow, flow, r#""clusterMode": true, "controlBehavior": 2"#, "controlBehavior"),
        (Flow, flow, r#""clusterMode": true, "regex": true"#, "regex"),
        (Flow, flow, r#""clusterMode": true, "strategy": 2, "refResource": "b""#, "strategy"),
        (Flow, flow, r#""clusterMode": true, "clusterConfig": {"flowId": 0}"#, "clusterConfig.flowId"),
        (Degrade, flow, r#""grade": 2"#, "timeWindow"),
        (Degrade, degrade, r#""grade": 1"#, "count"),
        (Degrade, degrade, r#""slowRatioThreshold": 80"#, "slowRatioThreshold"),
        (Degrade, degrade, r#""probeNum": 0"#, "probeNum"),
        (Degrade, degrade, r#""minRequestAmount": 2.5"#, "minRequestAmount"),
        (System, r#""qps": 1"#, r#""highestCpuUsage": 80"#, "highestCpuUsage"),
        (ParamFlow, flow, r#""grade": 1"#, "paramIdx"),
        (ParamFlow, param, r#""controlBehavior": 1"#, "controlBehavior"),
        (ParamFlow, param, r#""burstCount": 1e13"#, "burstCount"),
        (
            ParamFlow,
            param,
            r#""paramFlowItemList": [{"object": "x", "classType": "int", "count": 1}]"#,
            "paramFlowItemList[0].object",
        ),
        (GatewayFlow, flow, r#""interval": 2, "intervalUnit": 1, "intervalSec": 2"#, "interval"),
        (GatewayFlow, flow, r#""paramItem": {"parseStrategy": 3}"#, "paramItem.fieldName"),
        (GatewayFlow, flow, r#""paramItem": {"pattern": "(", "matchStrategy": 2}"#, "paramItem.pattern"),
        (GatewayFlow, flow, r#""paramFlowItemList": [{"object": "x", "count": 1}]"#, "paramFlowItemList"),
    ] {
        let error = refusal(kind, &format!(r#"{{"resource": "a", {base}, {members}}}"#));
        assert_eq!(error.field(), Some(field), "{members}: {error}");
    }
}

#[test]
fn typed_rules_are_validated_as_files_are() {
    let second = Duration::from_secs(1);
    for (rule, field) in [
        (FlowRule::qps(" ", 1), "resource"),
        (FlowRule::qps("a)|(b", 1).regex(), "resource"),
        (FlowRule::qps(r"(\w{1000}){1000}", 1).regex(), "resource"),
        (FlowRule::qps("a", f64::INFINITY), "count"),
        (FlowRule::qps("a", 1).per(second / 3), "statIntervalMs"),
        (FlowRule::qps("a", 1).warm_up(second / 2), "warmUpPeriodSec"),
        (FlowRule::qps("a", 1).pace(Duration::MAX), "maxQueueingTimeMs"),
    ] {
        let error = Rules::from_iter([FlowRule::qps("fine", 1), rule]).validated().unwrap_err();
        assert_eq!((error.index(), error.field()), (Some(1), Some(field)), "{error}");
    }
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    assert_says(&refusal(System, "[{\"qps\": 1}\n，{\"qps\": 2}]"), "line 2: invalid JSON");
    assert_says(&refusal(System, "[{\"qps\": 1}，{\"qps\": 2}]"), "U+FF0C");
    assert_says(&Format::Toml.read("[system]\nqps =\u{a0}1", None).unwrap_err(), "U+00A0");
}

#[test]
fn a_missing_comma_or_a_repeated_kind_is_refused() {
    assert_says(&refusal(System, r#"[{"qps": 1} {"qps": 2}]"#), "comma");
    assert_says(&Rules::from_json(r#"{"system": [{"qps": 1}], "System": []}"#).unwrap_err(), "twice");
    assert!(Format::Yaml.read("system: [{qps: 1}]\n---\nflow: []", None).is_err());
}

#[test]
fn text_in_an_unknown_encoding_is_refused_and_not_guessed() {
    let error = Format::Yaml.read(b"flow:\n- {resource: caf\xe9, count: 1}", None).unwrap_err();
    assert_says(&error, "line 2: unknown text encoding");
    assert_says(&Format::Json.read(b"[\0]\0", None).unwrap_err(), "unknown text encoding");
}

#[test]
fn a_name_that_yaml_reads_as_a_fraction_must_be_quoted() {
    assert_says(&Format::Yaml.read("resource: 1.10\ncount: 1", Some(Flow)).unwrap_err(), "in quotes");
}

#[test]
fn text_from_a_file_cannot_forge_a_log_line() {
    let error = refusal(Flow, r#"{"resource": "a\nERROR \u001b[0m", "count": "1\n2"}"#).to_string();
    let rule = Rules::new().with(FlowRule::qps("a\nb", 1).origin("\u{1b}").id("\r")).iter().next().unwrap();
    let key = Rules::from_json(r#"{"a\nb": []}"#).unwrap_err().to_string();
    assert!(![error, key, rule.to_string()].concat().contains(char::is_control));
}

#[test]
fn a_slip_in_indentation_or_punctuation_that_would_lose_a_setting_is_refused() {
    for (kind, members, words) in [
        (GatewayFlow, "parseStrategy: 2, fieldName: x-key", "parseStrategy (on \"a\"): belongs inside `paramItem`"),
        (GatewayFlow, "paramItem: {parseStrategy: 0, burst: 5}", "not of its paramItem; move it out"),
        (Flow, "clusterMode: true, thresholdType: 0", "belongs inside `clusterConfig`"),
        (ParamFlow, "paramIdx: 0, object: gold", "belongs inside `paramFlowItemList`"),
        (Flow, "degrade: [{resource: b, count: 1, timeWindow: 1}]", "move it to the top level"),
        (Flow, "grade:0", "a space after a colon"),
        (Flow, "000", "no comma in a number"),
        (Flow, "refResource: /users/{id}", "may need quotes"),
    ] {
        let yaml = format!("[{{resource: a, count: 1,{members}}}]");
        assert_says(&Format::Yaml.read(&yaml, Some(kind)).expect_err(&yaml), words);
    }
    assert_says(&Format::Toml.read("[[flow]]\nsystem = [{qps = 1}]", None).unwrap_err(), "top level");
    assert_says(&Format::Yaml.read("degrade:\n- resource: *\n", None).unwrap_err(), "may need quotes");
}

#[test]
fn another_name_for_a_field_is_refused_unless_the_real_field_says_the_same() {
    assert_says(&refusal(System, r#"{"qps": 9, "maxRt": 500}"#), "did you mean `avgRt`?");
    assert_says(&refusal(System, r#"{"load": 4, "highestSystemLoad": 5}"#), "did you mean `highestSystemLoad`?");
    assert_eq!(crate::read(System, r#"{"load": 5, "highestSystemLoad": 5}"#).system[0].load, Some(5.0));
    assert_says(&Rules::from_json(r#"{"paramFlowRules": []}"#).unwrap_err(), "did you mean `paramFlow`?");
}

#[test]
fn a_bad_pattern_among_nested_predicates_is_reported_where_it_stands() {
    let items =
        "{\"items\": [{\"pattern\": \"/a\"},\n{\"pattern\": \"(\", \"matchStrategy\": 2}]},\n{\"pattern\": \"/b\"}";
    let error = refusal(ApiGroup, &format!(r#"{{"apiName": "a", "predicateItems": [{items}]}}"#));
    assert_eq!((error.line(), error.field()), (Some(2), Some("predicateItems[0].items[1].pattern")));
}

#[test]
fn a_kind_that_the_source_does_not_own_is_refused_with_the_files_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gateway.yaml");
    std::fs::write(&path, "system: {qps: 1}").unwrap();
    let error = RuleFile::new(path).kinds([GatewayFlow, ApiGroup]).read().unwrap_err();
    assert_says(&error, "gateway.yaml: holds system rules");
}

#[test]
fn text_after_a_comma_between_braces_is_never_dropped() {
    let read = |yaml: &str| Format::Yaml.read(yaml, Some(Authority));
    // The dashboard's fields, a field of the rule's own, and unknown ones.
    for rest in ["app}", "ip, strategy: deny}", " shadow }", "mobile,tv}", "'app'}", "app # a: b\n  }"] {
        let error =
            read(&format!("- {{resource: a, limitApp: ops}}\n- {{resource: b, limitApp: web,{rest}")).unwrap_err();
        assert_says(&error, "quote the whole value");
        assert_eq!(error.line(), Some(2), "{rest}");
    }
    let expected = read("{resource: a, limitApp: 'web,app'}").unwrap().rules;
    for yaml in [
        "{resource: a, limitApp: [web,app], app: , id: null,}",
        "[{resource: a, limitApp: 'web,app', id: ~,}, {resource: a, limitApp: [web, app]}]",
        "resource: a\nlimitApp: web,app\napp:",
    ] {
        assert_eq!(read(yaml).unwrap().rules, expected, "{yaml}");
    }
}

#[test]
fn a_file_that_is_cut_before_its_first_rule_is_not_an_empty_set() {
    for (format, start) in [
        (Format::Json, "// Limits\n{\n  \"$schema\": \"./s.json\",\n  \"flow\": [\n    {"),
        (Format::Yaml, "%YAML 1.2\n---\n# Limits [{}]\n$schema: './{s}.json'\nflow:\n  # Orders\n  - "),
        (Format::Toml, "#:schema ./s.json\n\"$schema\" = \"./s.json\"\n\n[[flow]]\n"),
    ] {
        for end in 0..=start.len() {
            for kind in [None, Some(Flow)] {
                assert!(format.read(&start[..end], kind).is_err(), "{:?}", &start[..end]);
            }
        }
    }
    for (format, whole) in [
        (Format::Json, r#"{"$schema": "s"}"#),
        (Format::Yaml, "$schema: s\nflow: []"),
        (Format::Toml, "'$schema' = 's'\nflow = []"),
    ] {
        assert_eq!(format.read(whole, None).unwrap().rules, Rules::new());
    }
}

#[test]
fn xml_is_named_whatever_format_it_is_read_as() {
    for xml in ["<Rules><FlowRule/></Rules>", "\u{feff}\n<?xml version=\"1.0\"?>\n<a b=\"c: d\"/>", "<!DOCTYPE html>"] {
        assert_says(&Rules::from_json(xml).unwrap_err(), "XML is not read");
        for format in [Format::Json, Format::Yaml, Format::Toml] {
            assert_says(&format.read(xml, None).unwrap_err(), "XML is not read");
        }
    }
}

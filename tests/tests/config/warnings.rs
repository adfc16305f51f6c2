//! Rules that load, but cannot do what they seem to.

use std::time::Duration;

use tower_sentinel::{
    Sentinel,
    config::{Format, RuleFile},
    rules::{self, FlowRule, PathMatch, RuleError, RuleKind, RuleKind::*, Rules, SystemRule},
};

use crate::{Log, assert_says, limit};

fn warnings(kind: RuleKind, yaml: &str) -> Vec<RuleError> {
    Format::Yaml.read(yaml, Some(kind)).unwrap().warnings
}

#[test]
fn each_doubtful_rule_gets_one_warning() {
    for (kind, yaml, words) in [
        (Flow, "{resource: a, count: 1, remark: why}", "remark (on \"a\"): unknown field, ignored"),
        (Flow, "{resource: '/users/:id', count: 1}", "{id}"),
        (Flow, "{resource: 'GET:/users/**', count: 1}", "no wildcard"),
        (Flow, "{resource: '/users/*', regex: true, count: 1}", "/.*"),
        (Flow, "{resource: 'GET /users', count: 1}", "colon"),
        (Flow, "{resource: 'get:/users', count: 1}", "upper case"),
        (Flow, "{resource: '/find?q=1', count: 1}", "query"),
        (Flow, "{resource: 'a ', count: 1}", "space"),
        (Flow, "{resource: a, count: 0.5}", "every call is refused"),
        (Flow, "{resource: a, count: 1, limitApp: 'web,app'}", "not a list"),
        (Flow, "{resource: a, count: 1, limitApp: others}", "`other`"),
        (Flow, "{resource: a, count: 1, grade: 0, controlBehavior: 2}", "no effect"),
        (Flow, "{resource: a, count: 1, clusterConfig: {flowId: 1}}", "without clusterMode"),
        (Flow, "[{resource: a, count: 1, tiers: {pro: 2}}, {resource: b, count: 1, tiers: {Pro: 2}}]", "another tier"),
        (Degrade, "{resource: a, count: 0.5, timeWindow: 5}", "an error ratio is grade 1"),
        (Degrade, "{resource: a, count: 50, timeWindow: 5000}", "seconds"),
        (Degrade, "{resource: a, count: 50, timeWindow: 5, limitApp: web}", "every caller"),
        (Degrade, "{resource: a, count: 50, timeWindow: 5, strategy: 0}", "ignored"),
        (Authority, "{resource: a, limitApp: '10.0.*'}", "exact names"),
        (System, "{qps: -1}", "does nothing"),
        (ParamFlow, "{resource: '/users/{id}', paramIdx: 1, count: 1}", "every request passes"),
        (ParamFlow, "{resource: a, paramIdx: 0, count: 1.5}", "acts as 1"),
        (GatewayFlow, "{resource: a, count: 1, paramItem: {fieldName: x-key}}", "client's address"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: /api/**}]}", "matchStrategy"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: /api, matchStrategy: prefix}]}", "end it with /**"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: '/u/:id', matchStrategy: 1}]}", "write {name}"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: '/u/{*rest}', matchStrategy: 1}]}", "write **"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: '/u/{id:[^/]+}', matchStrategy: 1}]}", "no / in it"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: /u/*, matchStrategy: 2}]}", "/.*"),
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: '/find?q=1'}]}", "query"),
        (Flow, "{resource: '/users/<id>', count: 1}", "\"{id}\""),
        (Flow, "{resource: '/users/{id:[0-9]+}', count: 1}", "\"{id}\""),
        (Flow, "{resource: a, count: 1, limitApp: '${APP}'}", "taken as written"),
        (Flow, "{resource: a, count: 1, refResource: b}", "without strategy"),
        (Flow, "{resource: a, count: 1, warmUpPeriodSec: 60}", "without controlBehavior"),
        (Authority, "{resource: a, limitApp: web, mobile: null, strategy: deny}", "unknown field"),
        (ParamFlow, "{resource: a, paramIdx: 0, count: 1, controlBehavior: pace}", "none is queued"),
        (GatewayFlow, "{resource: a, count: 1, intervalSec: 2, intervalUnit: minute}", "in seconds"),
        (GatewayFlow, "{resource: a, count: 1, paramItem: {pattern: 10.0.0.0/8}}", "exact value"),
    ] {
        let found = warnings(kind, yaml);
        assert_eq!(found.len(), 1, "{yaml}: {found:?}");
        assert_says(&found[0], words);
        assert_eq!(found[0].line(), Some(1));
    }
}

#[test]
fn sound_rules_get_none() {
    for name in ["/files/{*path}", "GET:/users/{id}", "GET:https://stock:8080/items", "shop.Orders/Get", "查询"] {
        assert_eq!(warnings(Flow, &format!("{{resource: '{name}', count: 0}}")), []);
    }
    assert_eq!(warnings(Degrade, "{resource: '*', count: 200, timeWindow: 10, limitApp: default, passCount: 0}"), []);
}

#[test]
fn warnings_stop_at_a_hundred() {
    assert_eq!(warnings(Flow, &"- {resource: '/:id', count: 1, note: x}\n".repeat(500)).len(), 100);
}

#[test]
fn a_network_that_can_match_no_caller_gets_a_warning() {
    let list = |entry| warnings(Authority, &format!("{{resource: a, limitApp: 'web, {entry}'}}"));
    for entry in [
        "192.0.2.0/33",
        "10.0.0/8",
        "10.0.0.1-10.0.0.9",
        "10.0.0.1 - 9",
        "10.0.0.0/255.0.0.0",
        "10.0.0.0/",
        "256.0.0.0/8",
        "2001:db8::/129",
        "2001:db8/32",
        "::1-::9",
    ] {
        assert_says(&list(entry)[0], &format!("{entry:?} is not a valid network"));
    }
    for entry in ["192.0.2.0/24", "2001:db8::/32", "192.0.2.1", "team/7", "app-1.2", "1.2-3", "spiffe://a/1"] {
        assert_eq!(list(entry), [], "{entry}");
    }
    let limit = |origin| warnings(Flow, &format!("{{resource: a, count: 1, limitApp: '{origin}'}}"));
    for origin in ["192.0.2.0/24", "192.0.2.1/32", "2001:db8::/32", "10.0.0/8"] {
        assert_says(&limit(origin)[0], "matches no caller");
    }
    assert_eq!([limit("2001:db8::/64"), limit("192.0.2.1")], [[], []]);
}

const WARNING: &str = "may not do what was meant";

#[test]
fn rules_built_in_code_get_each_warning_once() {
    let (log, sentinel) = (Log::capture(), Sentinel::new());
    let doubtful = Rules::new()
        .with(FlowRule::qps("/users/:id", 1))
        .with(FlowRule::concurrency("reports", 1).pace(Duration::from_secs(1)))
        .with(rules::ApiGroup::new("api", [PathMatch::Exact("/api/**".into())]));
    sentinel.load_rules(doubtful.clone().with(FlowRule::qps("", 1))).unwrap_err();
    assert_eq!(log.count(WARNING), 0, "rules that are refused get only the error");
    sentinel.load_rules(doubtful.clone()).unwrap();
    sentinel.load_rules(doubtful.clone()).unwrap();
    sentinel.load_kinds(&[System], Rules::new().with(SystemRule::adaptive())).unwrap();
    sentinel.update_rules(|old| limit(1).iter().chain(old.iter()).collect()).unwrap();
    assert_eq!([WARNING, "{id}", "no effect", "matchStrategy"].map(|words| log.count(words)), [3, 1, 1, 1]);

    sentinel.load_rules(limit(1)).unwrap();
    sentinel.load_rules(doubtful).unwrap();
    assert_eq!(log.count(WARNING), 6, "a mistake that comes back is new");
}

#[test]
fn a_documents_warnings_are_logged_once_with_their_place() {
    let json = |count| {
        format!(
            r#"{{"flow": {{"resource": "/users/:id", "count": {count}, "remark": 1}},
                "apiGroups": {{"apiName": "g", "predicateItems": {{"items": {{"pattern": "/a/**"}}}}}}}}"#
        )
    };
    let log = Log::capture();
    Sentinel::new().load_rules(Rules::from_json(&json(1)).unwrap().with(FlowRule::qps("/a/<b>", 1))).unwrap();
    assert_eq!(log.count(WARNING), 4);

    let (log, sentinel, file) = (Log::capture(), Sentinel::new(), tempfile::NamedTempFile::new().unwrap());
    for count in 1..=3 {
        std::fs::write(&file, json(count)).unwrap();
        sentinel.load_kinds(&[Flow, ApiGroup], RuleFile::new(file.path()).read().unwrap().rules).unwrap();
        sentinel.load_kinds(&[System], Rules::new()).unwrap();
    }
    assert_eq!([WARNING, &format!("{}: line", file.path().display())].map(|words| log.count(words)), [3, 3]);
}

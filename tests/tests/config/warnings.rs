//! Rules that load, but cannot do what they seem to.

use tower_sentinel::{
    config::Format,
    rules::{RuleError, RuleKind, RuleKind::*},
};

use crate::assert_says;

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
        (ApiGroup, "{apiName: a, predicateItems: [{pattern: '/u/{id}', matchStrategy: 1}]}", "write *"),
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

//! Shadow rules refuse nothing, and report what they would have refused.

use tower_sentinel::{
    BlockKind,
    rules::{AuthorityRule, FlowRule, GatewayFlowRule, KeyedLimit, ParamFlowRule, Rule, SystemRule},
};

use crate::rig::*;

#[test]
fn a_shadow_limit_beside_a_real_one_reports_every_call_that_it_would_refuse() {
    let rig = Rig::new(rules![FlowRule::qps("r", 3), FlowRule::qps("r", 1).shadow()]);
    assert_eq!(rig.passes("r", 5), 3);
    assert_eq!(Vec::from_iter(rig.rule_statuses().iter().map(|status| status.would_block)), [0, 4]);
}

#[test]
fn every_kind_of_limit_can_be_a_shadow() {
    let cases: [(Rule, BlockKind, u64); 9] = [
        (FlowRule::concurrency("r", 2).shadow().into(), BlockKind::Flow, 3),
        (FlowRule::qps("r", 2).per_origin().shadow().into(), BlockKind::Flow, 3),
        (FlowRule::qps("r", 10).pace(ms(100)).shadow().into(), BlockKind::Flow, 3),
        (FlowRule::qps("r", 6).warm_up(secs(10)).shadow().into(), BlockKind::Flow, 3),
        (AuthorityRule::deny("r", ["a"]).shadow().into(), BlockKind::Authority, 5),
        (SystemRule::new().qps(2).shadow().into(), BlockKind::System, 3),
        (ParamFlowRule::new("r", 0, KeyedLimit::qps(2)).shadow().into(), BlockKind::ParamFlow, 3),
        (ParamFlowRule::new("r", 0, KeyedLimit::concurrency(2)).shadow().into(), BlockKind::ParamFlow, 3),
        (GatewayFlowRule::route("r", KeyedLimit::qps(2)).shadow().into(), BlockKind::Gateway, 3),
    ];
    for (rule, kind, would_block) in cases {
        let rig = Rig::new(rules![rule.clone()]);
        let admissions = Vec::from_iter((0..5).map(|_| rig.call("r").origin("a").arg("v").inbound().admit()));
        assert!(admissions.iter().all(|admission| wait_of(admission) == Some(ms(0))), "{rule}");
        let snapshot = rig.resource("r").snapshot();
        assert_eq!((snapshot.would_block(kind), snapshot.stats.total.blocked), (would_block, 0), "{rule}");
    }
}

#[test]
fn a_shadow_pacer_reports_the_callers_who_could_not_have_waited() {
    let rig = Rig::new(rules![FlowRule::qps("r", 10).pace(ms(100)).shadow()]);
    assert_eq!((rig.passes("r", 5), rig.rule_statuses()[0].would_block), (5, 4));
}

#[test]
fn a_shadow_breaker_opens_probes_and_closes_without_refusing_or_displacing_the_default() {
    let (rig, journal) = Rig::heard(rules![fuse("r").shadow(), fuse("*").min_calls(9)]);
    rig.fail("r");
    assert_eq!((rig.passes("r", 3), rig.at(10_000).passes("r", 3), rig.rule_statuses()[0].would_block), (3, 3, 3));
    assert_eq!(journal.take_breaker_changes(), ["r: closed -> open", "r: open -> half-open", "r: half-open -> closed"]);
    assert_eq!(rig.states("r").len(), 2);
}

#[test]
fn a_shadow_rule_counts_only_what_it_would_have_admitted() {
    let rig = Rig::new(rules![FlowRule::concurrency("r", 1).shadow()]);
    let (first, _over) = (rig.enter("r"), rig.enter("r"));
    drop(first);
    assert_eq!((rig.passes("r", 5), rig.rule_statuses()[0].would_block), (5, 1));
}

#[test]
fn a_shadow_rule_for_one_origin_does_not_free_it_from_other() {
    let rig = Rig::new(rules![FlowRule::qps("r", 9).origin("a").shadow(), FlowRule::qps("r", 2).per_origin()]);
    assert_eq!(rig.passes_from("r", "a", 9), 2);
}

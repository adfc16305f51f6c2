//! What is written reads back equal.

use std::{fs, time::Duration};

use tower_sentinel::{
    config::{RuleFile, RuleSink},
    rules::*,
};

use crate::sample;

/// Sets every field, with names that a careless writer would turn into something else.
fn awkward() -> Rules {
    let (ms, secs) = (Duration::from_millis, Duration::from_secs);
    let names =
        ["007", "1.10", "null", "~", "no", "true", "1_0", "0x1F", "*", "a: b #c", "line\nbreak", " é😀\"\\\u{0}"];
    let tiers =
        names.iter().fold(KeyedLimit::qps(3).item("", 1).per(secs(60)).burst(2), |limit, name| limit.item(name, 4));
    let key = ParamItem::new(KeySource::Cookie("sid".into())).matching(ValueMatch::Contains(" ".into())).required();
    let rules = Rules::from_iter(names.map(|name| FlowRule::qps(name, 0.1).id(name)))
        .with(FlowRule::qps("a.*", 1e18).regex().shadow().relate("b").warm_up(secs(3)).pace(ms(7)).origin("web"))
        .with(FlowRule::qps("a", 1).per(ms(1001)).sample_count(7).cluster(ClusterConfig::total().flow_id(u64::MAX)))
        .with(
            FlowRule::qps("a", 1)
                .period(Period::Month)
                .counts(Counts::Calls)
                .tier("pro", 2.5)
                .tier("007", 0)
                .tier("a.b", 1),
        )
        .with(FlowRule::concurrency("a", 1).queue(ms(70)))
        .with(FlowRule::qps("a", 1).cluster(ClusterConfig::per_replica().fail_open()).id(""))
        .with(FlowRule::concurrency("a", 2).chain("/").per_origin().pace(ms(5)))
        .with(DegradeRule::slow_ratio("*", Duration::from_micros(1500), 0.3, ms(1001)).min_calls(9).per(ms(50)))
        .with(DegradeRule::error_count("a", 2.5, secs(1)).probes(4))
        .with(AuthorityRule::deny("a", ["x, y", "z"]))
        .with(SystemRule::adaptive().qps(0).max_thread(3).avg_rt(ms(20)).load(1.5).cpu(1.0))
        .with(ParamFlowRule::new("a", -2, KeyedLimit::qps(1).pace(ms(0))))
        .with(ParamFlowRule::new("a", 0, KeyedLimit::concurrency(1).burst(3)))
        .with(GatewayFlowRule::route("r", tiers.cluster(ClusterConfig::total())).key(key))
        .with(ApiGroup::new("g", [PathMatch::Exact("/".into()), PathMatch::Regex("/v\\d".into())]))
        .with(ApiGroup::new("none", []));
    rules.validated().unwrap()
}

#[test]
fn canonical_json_reads_back_equal() {
    for rules in [sample(), awkward(), Rules::new()] {
        assert_eq!(Rules::from_json(&rules.to_json()).unwrap(), rules);
        for &kind in RuleKind::ALL {
            assert_eq!(crate::read(kind, &rules.to_json_kind(kind)).of_kind(kind), rules.of_kind(kind));
            assert_eq!(kind.to_string().parse(), Ok(kind));
        }
    }
}

#[test]
fn the_stored_form_does_not_change() {
    let stored = include_str!("fixtures/shop.canonical.json");
    assert_eq!(sample().to_json(), stored.trim_end());
    assert_eq!(Rules::from_json(stored).unwrap(), sample());
}

#[tokio::test]
async fn a_saved_file_reads_back_equal_in_its_own_format() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["rules.json", "rules.yaml", "rules.toml"] {
        let whole = RuleFile::new(folder.path().join(name));
        let breakers = whole.clone().kind(RuleKind::Degrade);
        for rules in [awkward(), sample(), Rules::new()] {
            whole.writable().save(&rules, None).await.unwrap();
            assert_eq!(whole.read().unwrap().rules, rules, "{name}");
            breakers.writable().save(&rules, None).await.unwrap();
            assert_eq!(breakers.read().unwrap().rules, Rules::from_iter(rules.degrade), "{name}");
        }
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3, "no draft is left behind");
}

//! Hot parameters.

use tower_sentinel::{
    Arg, BlockKind, ToArg,
    rules::{FlowRule, KeyedLimit, ParamFlowRule},
};

use crate::rig::*;

fn limited(limit: KeyedLimit) -> Rig {
    Rig::new(rules![ParamFlowRule::new("r", 0, limit)])
}

#[test]
fn values_match_by_their_text_whatever_their_type() {
    let item = r#"{"object": "7", "classType": "long", "count": 3}"#;
    let rig = Rig::json(&format!(
        r#"{{"paramFlow": [{{"resource": "r", "paramIdx": 0, "count": 1, "paramFlowItemList": [{item}]}}]}}"#
    ));
    let args: [Arg<'_>; 6] = [7_u32.into(), 7_i64.into(), "7".into(), 7_u8.into(), 8.into(), "8".into()];
    assert_eq!(args.map(|arg| rig.call("r").arg(arg).try_enter().is_ok()), [true, true, true, false, true, false]);
}

#[test]
fn an_argument_that_supplies_its_own_key_meets_the_concurrency_limit() {
    struct User(u32);
    impl ToArg for User {
        fn to_arg(&self) -> Arg<'_> {
            self.0.into()
        }
    }
    let rig = limited(KeyedLimit::concurrency(2));
    assert_eq!(hold(5, || rig.call("r").arg(&User(7))).len(), 2);
}

#[test]
fn a_listed_value_has_its_own_threshold() {
    let rig = limited(KeyedLimit::qps(2).item("gold", 5).item("banned", 0));
    assert_eq!(["plain", "gold", "banned"].map(|value| rig.passes_with("r", value, 6)), [2, 5, 0]);
}

#[test]
fn calls_that_meet_an_open_breaker_leave_a_daily_quota_untouched() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(100).per(secs(86_400))), fuse("r")]);
    rig.fail("r");
    (0..500).for_each(|time| assert_eq!(refuser(rig.at(time).call("r").arg("user")), BlockKind::Degrade));
    assert_eq!(rig.at(10_000).passes_with("r", "user", 500), 100);
}

#[test]
fn a_negative_index_is_resolved_for_each_call() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", -2, KeyedLimit::qps(9).item("x", 0))]);
    let lists: [&[&str]; 5] = [&["x"], &["x", "a"], &["x", "a", "b"], &["a", "x", "b"], &[]];
    assert_eq!(lists.map(|args| passes(1, || rig.call("r").args(args))), [1, 0, 1, 0, 1]);
}

#[test]
fn a_missing_value_passes() {
    let rig = limited(KeyedLimit::qps(0));
    assert_eq!((rig.passes("r", 1), passes(1, || rig.call("r").arg(None::<u32>))), (1, 1));
}

#[test]
fn a_list_takes_a_token_for_every_element_or_for_none() {
    let rig = limited(KeyedLimit::qps(1));
    assert_eq!([["a", "b"], ["c", "a"], ["c", "d"]].map(|list| passes(1, || rig.call("r").arg(list))), [1, 0, 1]);
}

#[test]
fn a_retry_after_the_stated_time_passes() {
    let rig = limited(KeyedLimit::qps(2).per(secs(5)));
    rig.passes_with("r", "v", 2);
    rig.clock.advance(refusal(rig.at(1200).call("r").arg("v")).retry_after().unwrap());
    assert_eq!(rig.passes_with("r", "v", 1), 1);
}

#[test]
fn the_most_refused_values_stand_out_of_a_flood_and_fade() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(1)), FlowRule::qps("r", 1).per_origin()]);
    for round in 0..1000 {
        _ = (rig.passes_with("r", "hottest", 5), rig.passes_with("r", "hot", 3));
        rig.passes_with("r", &round.to_string(), 2);
    }
    rig.passes_from("r", "noisy", 4);
    let hot = rig.resource("r").hot_keys();
    assert_eq!(hot[0].keys[..2], [("hottest".into(), 4999), ("hot".into(), 2999)]);
    assert_eq!(hot[1].keys, [("noisy".into(), 3)]);
    assert!(rig.at(3_600_000).resource("r").hot_keys().is_empty());
}

#[test]
fn the_quota_of_a_value_is_read_however_the_argument_was_given() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(5))]);
    rig.passes_with("r", "v", 2);
    let calls = [rig.call("r").arg("v"), rig.call("r").arg("v".to_owned()), rig.call("r").args(["v"])];
    assert_eq!(calls.map(|call| call.quota().map(|quota| quota.remaining)), [Some(3); 3]);
}

#[test]
fn arguments_that_follow_an_empty_list_keep_their_places() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 1, KeyedLimit::qps(1))]);
    assert_eq!(passes(5, || rig.call("r").args([""; 0]).arg("a").arg("b")), 1);
}

const SPELLINGS: [&[&str]; 7] = [
    &["7", "07", "007", "+7", "00000000000000000000000000000007"],
    &["-7", "-007"],
    &["0", "000", "-0"],
    &["01234", "1234"],
    &[
        "67e55044-10b1-426f-9247-bb680e5fe0c8",
        "67E55044-10B1-426F-9247-BB680E5FE0C8",
        "67e5504410b1426f9247BB680E5FE0C8",
        "{67e55044-10b1-426f-9247-bb680e5fe0c8}",
        "urn:uuid:67e55044-10b1-426f-9247-bb680e5fe0c8",
    ],
    &["2001:db8::7", "2001:DB8:0::8", "2001:db8::/64"],
    &["192.0.2.1", "::ffff:192.0.2.1", "64:ff9b::c000:201"],
];

#[test]
fn the_spellings_of_a_value_are_one_key_in_calls_and_in_items() {
    for (spellings, item) in SPELLINGS.iter().flat_map(|spellings| spellings.iter().map(move |item| (spellings, item)))
    {
        let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(1).item(*item, 3))]);
        let passed = |values: &[&str]| values.iter().map(|value| rig.passes_with("r", value, 2)).sum::<usize>();
        assert_eq!(passed(spellings), 3, "{item}");
        assert!(SPELLINGS.iter().filter(|other| *other != spellings).all(|other| passed(other) == 1), "{item}");
    }
}

#[test]
fn other_texts_are_keys_as_they_are() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(1))]);
    let (wide, long) = ("é".repeat(16), "0".to_owned() + &"9".repeat(100));
    let values = ["", "-", "+", "0x7", "7", "7.0", "07a", "7a", "key", "KEY", "a:b", "A:b", &wide, &long];
    assert!(values.iter().all(|value| rig.passes_with("r", value, 2) == 1));
}

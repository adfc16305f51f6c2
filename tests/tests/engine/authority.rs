//! Allow and deny lists.

use std::net::IpAddr;

use tower_sentinel::{BlockKind, rules::AuthorityRule};

use crate::rig::*;

#[test]
fn an_allow_list_matches_whole_names_and_ignores_spaces_around_them() {
    let rig = Rig::json(r#"{"authority": [{"resource": "r", "limitApp": "a, b"}]}"#);
    assert_eq!(["a", "b", "ab", " b"].map(|origin| rig.passes_from("r", origin, 1)), [1, 1, 0, 0]);
}

#[test]
fn a_caller_with_no_origin_fails_an_allow_list_and_passes_a_deny_list() {
    let rig = Rig::new(rules![AuthorityRule::allow("allow", ["a"]), AuthorityRule::deny("deny", ["a"])]);
    for call in [rig.call("allow"), rig.call("allow").origin(""), rig.call("allow").anonymous()] {
        assert_eq!(refuser(call), BlockKind::Authority);
    }
    assert_eq!((rig.passes("deny", 1), rig.passes_from("deny", "a", 1)), (1, 0));
}

#[test]
fn every_list_of_a_resource_applies() {
    let rig = Rig::new(rules![AuthorityRule::allow("r", ["a", "b"]), AuthorityRule::deny("r", ["b"])]);
    assert_eq!(["a", "b", "c"].map(|origin| rig.passes_from("r", origin, 1)), [1, 0, 0]);
}

#[test]
fn a_listed_ipv6_address_stands_for_its_network() {
    let rig = Rig::new(rules![AuthorityRule::deny("r", ["2001:db8::1"])]);
    let from = |address: &str| passes(1, || rig.call("r").origin(address.parse::<IpAddr>().unwrap()));
    assert_eq!([from("2001:db8::99"), from("2001:db8:0:1::1")], [0, 1]);
}

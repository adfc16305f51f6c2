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

/// Whether `address` is on a list of `entries`, as an allow list and as a deny list read it.
fn listed(entries: &[&str], address: &str) -> [bool; 2] {
    let entries = || entries.iter().copied();
    let rig = Rig::new(rules![AuthorityRule::allow("allow", entries()), AuthorityRule::deny("deny", entries())]);
    let parsed: std::net::IpAddr = address.parse().unwrap();
    let [by_text, by_address] = [address.into(), tower_sentinel::Origin::from(parsed)].map(|origin| {
        ["allow", "deny"].map(|list| rig.call(list).origin(&origin).try_enter().is_ok() == (list == "allow"))
    });
    assert_eq!(by_text, by_address);
    by_text
}

#[test]
fn networks_and_addresses_of_both_families_are_listed_in_any_spelling() {
    for (entry, inside, outside) in [
        ("192.0.2.0/24", "192.0.2.7", "192.0.3.7"),
        ("192.0.2.77/24", "::ffff:192.0.2.7", "192.0.1.255"),
        ("192.0.2.7", "64:ff9b::192.0.2.7", "64:ff9b::192.0.2.8"),
        ("::ffff:192.0.2.7", "192.0.2.7", "192.0.2.8"),
        ("::ffff:10.0.0.0/104", "10.9.8.7", "11.0.0.0"),
        ("0.0.0.0/0", "203.0.113.9", "2001:db8::1"),
        ("2001:DB8::/32", "2001:db8:ffff::1", "2001:db9::1"),
        ("2001:db8:0:1::/64", "2001:db8:0:1::9", "2001:db8:0:2::9"),
        ("2001:db8::100/120", "2001:db8::1ff", "2001:db8::200"),
        ("2001:db8::7/128", "2001:0db8::0007", "2001:db8::8"),
        ("::1", "::1", "::2"),
    ] {
        let entries = ["web", entry, "198.51.100.0/30"];
        assert_eq!((listed(&entries, inside), listed(&entries, outside)), ([true; 2], [false; 2]), "{entry}");
    }
}

#[test]
fn one_ipv6_address_allows_only_itself_and_denies_its_subscriber() {
    assert_eq!(
        (listed(&["2001:db8::7"], "2001:db8::7"), listed(&["2001:db8::7"], "2001:db8::8")),
        ([true; 2], [false, true])
    );
}

#[test]
fn a_list_of_100_000_networks_holds_each() {
    let networks = Vec::from_iter((0..100_000_u32).map(|n| format!("{}/25", std::net::Ipv4Addr::from(n << 8))));
    let networks = Vec::from_iter(networks.iter().map(String::as_str));
    assert_eq!((listed(&networks, "1.134.159.127"), listed(&networks, "1.134.159.128")), ([true; 2], [false; 2]));
}

#[test]
fn the_nat64_prefix_does_not_stand_for_every_ipv4_address() {
    assert_eq!(listed(&["64:ff9b::/96"], "203.0.113.9"), [false; 2]);
}

//! Which paths an API group holds.

use tower_sentinel::{
    layer::ApiGroups,
    rules::{ApiGroup, PathMatch},
};

#[track_caller]
fn holds(pattern: PathMatch, inside: &[&str], outside: &[&str]) {
    let groups = ApiGroups::new(&[ApiGroup::new("group", [pattern.clone()])]);
    inside.iter().for_each(|path| assert_eq!(groups.matching(path).count(), 1, "{path} is in {pattern:?}"));
    outside.iter().for_each(|path| assert_eq!(groups.matching(path).count(), 0, "{path} is not in {pattern:?}"));
}

#[test]
fn ant_patterns_match_characters_segments_and_trees() {
    let ant = |pattern: &str| PathMatch::Ant(pattern.into());
    holds(ant("/a/**"), &["/a", "/a/", "/a/b/c"], &["/ab", "/b/a"]);
    holds(ant("/**"), &["/", "/a/b"], &[]);
    holds(ant("/a/*/c"), &["/a/b/c"], &["/a/c", "/a/b/b/c"]);
    holds(ant("/a/**/c"), &["/a/c", "/a/b/b/c"], &["/a/bc"]);
    holds(ant("/**/*.js"), &["/x.js", "/a/b/x.js"], &["/xjs", "/x.json"]);
    holds(ant("/v?/(x)"), &["/v1/(x)"], &["/v/(x)", "/v12/(x)", "/v1/x"]);
    holds(ant("/plain"), &["/plain"], &["/plain/x"]);
}

#[test]
fn a_regular_expression_covers_the_whole_path() {
    holds(PathMatch::Regex(r"/a|/b/\d+".into()), &["/a", "/b/12"], &["/ax", "/x/b/1", "/b/1x"]);
    holds(PathMatch::Regex("/a/.*".into()), &["/%61/x%0Ay", "/%61/%FF"], &["/b"]);
}

#[test]
fn every_reading_of_a_path_is_matched() {
    let spellings = [
        "/a/b/",
        "//a///b",
        "/a/./b",
        "/../a/b",
        "/a/x/../b",
        "/a/%2e/%62",
        "/a%2fb",
        "/a%5Cb",
        "/a;v=1/b;x",
        "/x/..;/a/b",
        "/a//../b",
        "/a/x//../b",
        "/a/x%2Fy/../b",
    ];
    holds(PathMatch::Exact("/a/b".into()), &spellings, &["/a/b/c", "/a/B", "/a/%2562", "/a/.b", "", "*", "/%"]);
    holds(PathMatch::Exact("/a/".into()), &["/a/", "//%61/"], &["/a"]);
    holds(PathMatch::Exact("/caf\u{e9}".into()), &["/caf%C3%A9"], &[]);
    holds(PathMatch::Ant("/a/**".into()), &["/a/../x", "/%61/../x"], &["/x/a"]);
}

#[test]
fn a_path_may_be_in_several_groups() {
    let group =
        |name, pattern: &str| ApiGroup::new(name, [PathMatch::Exact("/z".into()), PathMatch::Ant(pattern.into())]);
    let groups = ApiGroups::new(&[group("all", "/**"), group("b", "/b/**"), group("a", "/a/**")]);
    assert!(groups.matching("/a/1").eq(["all", "a"]));
}

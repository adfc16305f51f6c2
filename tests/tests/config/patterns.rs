//! What a pattern means. The expected results are those of `java.util.regex` and Spring's `AntPathMatcher`.

use tower_sentinel::{
    Sentinel,
    layer::ApiGroups,
    rules::{
        ApiGroup, FlowRule, GatewayFlowRule, KeySource, KeyedLimit, ParamItem, PathMatch, RuleError, RuleKind, Rules,
        ValueMatch, format::read_json,
    },
};

use crate::assert_says;

type Case<'a> = (&'a str, &'a [&'a str], &'a [&'a str]);

fn on(pattern: &str) -> Rules {
    Rules::new().with(FlowRule::qps(pattern, 1).regex())
}

fn refusal(rules: Rules) -> RuleError {
    let checked = read_json(&rules.to_json(), None).map(drop).unwrap_err();
    let loaded = Sentinel::new().load_rules(rules).unwrap_err();
    assert_eq!(checked.at_line(None), loaded);
    loaded
}

fn assert_matches(cases: &[Case<'_>]) {
    for (pattern, inside, outside) in cases {
        let sentinel = Sentinel::new();
        sentinel.load_rules(on(pattern)).unwrap();
        inside.iter().for_each(|name| assert!(sentinel.has_pattern_for(name), "{pattern} matches {name:?}"));
        outside.iter().for_each(|name| assert!(!sentinel.has_pattern_for(name), "{pattern} misses {name:?}"));
    }
}

#[test]
fn classes_and_case_are_ascii_unless_a_flag_says_otherwise() {
    assert_matches(&[
        (r"\w+", &["a_Z9"], &["é", "中"]),
        (r"\d\D", &["7٣"], &["٣a"]),
        (r"a\sb", &["a b", "a\x0bb"], &["a\u{a0}b"]),
        (r"a\b.", &["a-", "aé"], &["ab"]),
        (r"(?i)ké", &["Ké"], &["kÉ", "\u{212a}é"]),
        (r"(?i)[^a-c]", &["d"], &["B"]),
        (r"(?iu)é", &["É"], &["e"]),
        (r"(?U)\w\d", &["é٣"], &["-1"]),
        (r"(a(?i)b|c)d", &["aBd", "Cd"], &["Abd", "cD"]),
    ]);
}

#[test]
fn javas_own_syntax_is_read() {
    assert_matches(&[
        (r"[\w-.]+", &["a-b.c"], &["a/b"]),
        (r"\Qa.b(\E+\Q*", &["a.b((*"], &["axb(*"]),
        (r"[\Q]-a\E]", &["]", "-"], &["_"]),
        (r"\p{Alnum}\p{Punct}\P{XDigit}", &["a$g"], &["é$g", "a$f"]),
        (r"\p{Alpha}\p{IsAlphabetic}\p{IsHan}", &["aé中"], &["éé中"]),
        (r"(?i)\p{Lower}", &["A"], &["é"]),
        (r"\p{javaLowerCase}\h\R", &["é\u{a0}\r\n"], &["É \n"]),
        (r"[a-z&&[^aeiou]][^a[b]][]x]", &["bc]"], &["ac]", "bb]"]),
        (r"\0101\x42\u0043\cI\e\ud83d\ude00\é", &["ABC\t\x1b😀é"], &[]),
        (r"[^\ud800-\udfff]", &["a"], &[""]),
        (r"^(?<id>a{2,3}?)}]\Z", &["aa}]"], &["a}]"]),
        ("(?x) a [b c] # note\n d", &["acd"], &["a d"]),
        (r"a.(?s).", &["ab\n"], &["a\rb", "a\u{2028}b"]),
    ]);
}

#[test]
fn what_only_the_regex_crate_reads_keeps_its_meaning() {
    assert_matches(&[
        (r"(?P<user_id>\d+)", &["12"], &["٣"]),
        (r"\p{Greek}\p{Letter}\u{e9}\U0001F600", &["αaé😀"], &["aaé😀"]),
        (r"[\w--\d]", &["a"], &["1"]),
        (r"\b{start}a{1, 2}b**(?-u:\w)", &["aabbc"], &["aaac"]),
    ]);
}

#[test]
fn syntax_that_the_two_read_differently_gets_a_warning() {
    assert_matches(&[("[[:alpha:]]", &[":"], &["b"]), (r"\<a\>", &["<a>"], &["a"]), (r"\d++", &["12"], &[""])]);
    for pattern in ["[[:alpha:]]+", "[a-z--[aeiou]]", "[a-c~~b]", r"\<a", r"\d++", "a{2}{3}", r"(?U)\ba"] {
        assert_eq!(read_json(&on(pattern).to_json(), None).unwrap().warnings.len(), 1, "{pattern}");
    }
}

#[test]
fn what_cannot_be_matched_is_an_error_at_its_rule_in_each_place() {
    let deep = format!("{}a{}", "(".repeat(200), ")".repeat(200));
    for (pattern, words) in [
        ("(?!a).*", "look-around"),
        (".(?<=a)", "look-around"),
        (r"(a)\1", "back-reference"),
        (r"(?<n>a)\k<n>", "back-reference"),
        ("(?>a)", "atomic group"),
        (r"\p{InArabic}", "Unicode block"),
        ("a{id}", r"write \{"),
        ("[z-a]", "backwards"),
        (&deep, "60 levels"),
        (&format!("a{}", "*".repeat(5000)), "60 levels"),
        ("(a{1000}){1000}", "limit of 10 MiB"),
        (&r"(?iu)[\x00-\x{10ffff}]".repeat(2000), "limit of 10 MiB"),
        (&r"\w".repeat(40_000), "limit of a pattern is 64 KiB"),
    ] {
        let key = ParamItem::new(KeySource::Host).matching(ValueMatch::Regex(pattern.into()));
        let group = |path| Rules::new().with(ApiGroup::new("g", [PathMatch::Exact("/".into()), path]));
        for (rules, field) in [
            (on(pattern), "resource"),
            (Rules::new().with(GatewayFlowRule::route("r", KeyedLimit::qps(1)).key(key)), "paramItem.pattern"),
            (group(PathMatch::Regex(pattern.into())), "predicateItems[1].pattern"),
            (group(PathMatch::Ant(format!("/{{id:{pattern}}}"))), "predicateItems[1].pattern"),
        ] {
            let error = refusal(rules);
            assert_says(&error, words);
            assert_eq!((error.index(), error.field()), (Some(0), Some(field)));
        }
    }
}

#[test]
fn the_deepest_pattern_that_is_allowed_fits_the_stack() {
    assert_matches(&[(&format!("{}a{}", "(b|c".repeat(60), ")*".repeat(60)), &["cb"], &["d"])]);
}

#[test]
fn patterns_have_limits_together() {
    let many = |count, end: &str| (0..count).map(|n| FlowRule::qps(format!("/svc{n}/{end}"), 1).regex()).collect();
    assert_says(&refusal(many(20_001, ".*")), "limit of 20000 different patterns");
    let error = Sentinel::new().load_rules(many(100, r"(?iu)[\x{20000}-\x{10ffff}]".repeat(9).as_str())).unwrap_err();
    assert_says(&error, "128 MiB in all");
    assert_eq!(error.kind(), Some(RuleKind::Flow));

    let sentinel = Sentinel::new();
    sentinel.load_rules(many(1000, r"users/\w{1,64}")).unwrap();
    assert!(sentinel.has_pattern_for("/svc777/users/ann") && !sentinel.has_pattern_for("/svc1000/users/ann"));
    let tenants = (0..20_001).map(|tenant| FlowRule::qps("/api/.*", 1).regex().origin(tenant.to_string()));
    sentinel.load_rules(tenants.collect()).expect("one pattern counts once");
}

#[test]
fn an_ant_variable_stands_for_text_within_one_segment() {
    let cases: &[Case<'_>] = &[
        ("/product/{id}/**", &["/product/7", "/product/7/a/b"], &["/product", "/product/", "/products/7"]),
        ("/p/{id:[0-9]+}", &["/p/12"], &["/p/1x", "/p/1/2"]),
        (r"/p/{id:^\d{2}$}/x", &["/p/12/x"], &["/p/123/x"]),
        ("/f/{name:.+}", &["/f/a.b"], &["/f/a/b"]),
        ("/f/{name}.{type:js|css}", &["/f/a.css"], &["/f/a.png", "css"]),
        ("/a/{}/{", &["/a/{}/{"], &["/a/b/c"]),
    ];
    for (pattern, inside, outside) in cases {
        let groups = ApiGroups::new(&[ApiGroup::new("group", [PathMatch::Ant((*pattern).into())])]);
        inside.iter().for_each(|path| assert_eq!(groups.matching(path).count(), 1, "{pattern} holds {path}"));
        outside.iter().for_each(|path| assert_eq!(groups.matching(path).count(), 0, "{pattern} lacks {path}"));
    }
}

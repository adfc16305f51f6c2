//! Input past a stated limit is refused, and input within it is not.

use tower_sentinel::{
    config::{Format, RuleFile},
    rules::format::MAX_BYTES,
};

use crate::assert_says;

#[test]
fn a_file_past_the_size_cap_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_BYTES + 1).unwrap();
    assert_says(&RuleFile::new(file.path()).read().unwrap_err(), "limit of 64 MiB");
}

#[test]
fn deep_nesting_is_refused_in_every_format() {
    for (format, start) in [(Format::Json, "{\"flow\": "), (Format::Yaml, "flow: "), (Format::Toml, "flow = ")] {
        let end = if format == Format::Json { "}" } else { "" };
        let nested = |depth| format!("{start}{}{}{end}", "[".repeat(depth), "]".repeat(depth));
        assert_says(&format.read(nested(40), None).unwrap_err(), "more than 32 levels");
        assert_eq!(format.read(nested(100_000), None).unwrap_err().line(), Some(1));
    }
}

#[test]
fn yaml_aliases_cannot_multiply_without_limit() {
    let levels = (1..12).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9)));
    let yaml = format!("l0: &l0 [x, x]\n{}", levels.collect::<String>());
    assert_says(&Format::Yaml.read(yaml, None).unwrap_err(), "invalid YAML");
}

#[test]
fn too_many_rules_or_entries_are_refused() {
    let rules = format!(r#"{{"system": [{}]}}"#, "{},".repeat(250_001));
    assert_says(&Format::Json.read(rules, None).unwrap_err(), "more than 250000 rules");
    let origins = format!(r#"{{"authority": {{"resource": "a", "limitApp": "{}"}}}}"#, "x,".repeat(1_000_000));
    assert_says(&Format::Json.read(origins, None).unwrap_err(), "more than 1000000 origins");
    let fields = format!(r#"{{"system": {{{}}}}}"#, r#""note": 1,"#.repeat(1001));
    assert_says(&Format::Json.read(fields, None).unwrap_err(), "more than 1000 fields");
}

#[test]
fn yaml_and_toml_with_too_many_values_are_refused_unparsed() {
    assert_says(&Format::Yaml.read("a: :\n".repeat(1_500_001), None).unwrap_err(), "3000000 keys and values");
    let dotted = "[[flow]]\na.a.a.a.a.a.a.a.a.a=\n".repeat(150_000);
    assert_says(&Format::Toml.read(dotted, None).unwrap_err(), "3000000 keys and values");
    assert_says(&Format::Toml.read("a.".repeat(600_000), None).unwrap_err(), "one rule is longer");
}

#[test]
fn a_long_toml_file_is_read_whole_and_keeps_its_lines() {
    let tables = |n| {
        format!("[[flow]]\nresource = 'r{n}'\ncount = 1\n[[gatewayFlow]]\nresource = 'g{n}'\ncount = 1\n")
            + "[gatewayFlow.paramItem]\n[[gatewayFlow.paramFlowItemList]]\nobject = '''\n[[flow]]'''\ncount = 2\n"
    };
    let tables: String = (0..4000).map(tables).collect();
    let inline: String = (0..8000).map(|n| format!("  {{ resource = 'r{n}', count = 1 }}, # {{}},\n")).collect();
    let with_last = |rule: &str| {
        let table = format!("{tables}[[flow]]\n{}\n", rule.replace(", ", "\n"));
        [(table, 44_002), (format!("system = []\nflow = [\n{inline}{{ {rule} }},\n]\ndegrade = []"), 8003)]
    };
    for (text, line) in with_last("resource = '/:id', count = 1") {
        let reading = Format::Toml.read(text, None).unwrap();
        assert_eq!((reading.rules.len(), reading.warnings.len(), reading.warnings[0].line()), (8001, 1, Some(line)));
        assert!(reading.rules.gateway_flow.iter().all(|rule| rule.key.is_some() && rule.limit.items.len() == 1));
    }
    for (text, line) in with_last("resource = ?") {
        assert_eq!(Format::Toml.read(text, None).unwrap_err().line(), Some(line));
    }
}

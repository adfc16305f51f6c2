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

//! Reading envoyproxy/ratelimit's folder.

use std::fs;

use tempfile::TempDir;
use tower_sentinel_server::envoy::Config;

fn read(files: &[(&str, &[u8])]) -> Result<Config, String> {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    Config::read(folder.path()).map_err(|error| error.to_string())
}

#[test]
fn a_mistake_is_an_error_that_names_the_file_and_the_cause() {
    for (descriptors, cause) in [
        ("{key: a, rate_limt: {}}", r#"unknown key "rate_limt""#),
        ("{value: a}", "has no key"),
        ("{key: a, value: b}, {key: a, value: b}", "a=b: two descriptors"),
        ("{key: a, rate_limit: {requests_per_unit: 1}}", "is not a unit"),
        ("{key: a, rate_limit: {unit: fortnight}}", "fortnight"),
        ("{key: a, rate_limit: {unit: day, unlimited: true}}", "takes no unit"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: -1}}", "line 2"),
        ("{key: a, rate_limit: {unit: day, name: x, replaces: [{name: x}]}}", "another limit"),
        ("{key: a, value: b, share_threshold: true}", "share_threshold"),
    ] {
        let error =
            read(&[("shop.yaml", format!("domain: shop\ndescriptors: [{descriptors}]").as_bytes())]).unwrap_err();
        assert!(error.contains("shop.yaml") && error.contains(cause), "{cause}: {error}");
    }
    assert!(read(&[("a.yaml", b"domain: x"), ("b.yaml", b"domain: x")]).unwrap_err().contains("another file"));
    assert!(read(&[("a.yaml", b"")]).is_err());
    assert!(read(&[]).unwrap_err().contains("no configuration file"));
}

#[test]
fn a_folder_as_people_keep_it_is_read() {
    let windows = "\u{feff}---\r\ndomain: 1\r\ndescriptors:\r\n- key: port\r\n  value: 080\r\n  shadow_mode: no\r\n  \
        metadata: {a: [1, {b: 2}]}\r\n  descriptors:\r\n  rate_limit: &usual {unit: MINUTE, requests_per_unit: 5}\r\n\
        - {key: secure, value: true, rate_limit: {<<: *usual, shadow_mode: true}}\r\n";
    let utf16: Vec<u8> = "\u{feff}domain: 商店".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let config = read(&[
        ("a.yml", windows.as_bytes()),
        ("team/b", &utf16),
        ("README.md", b"# Our limits: edit with care: really"),
        ("a.yml~", windows.as_bytes()),
        ("..2027_01_01/a.yml", windows.as_bytes()),
        (".a.yml.swp", b"\0\xff"),
    ]);
    let config = config.unwrap();
    assert_eq!((config.domains(), config.limits()), (2, 2));
    let [warning] = config.warnings() else { panic!("{:?}", config.warnings()) };
    assert!(warning.to_string().contains("secure=true: shadow_mode has no effect"), "{warning}");
}

//! `sentinel check` and `sentinel schema`, run as a user runs them.

use std::process::Command;

use tower_sentinel_core::Rules;

/// Runs `sentinel check` on a file, and returns the exit code, the output and the error output.
fn check(options: &[&str], name: &str, content: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sentinel"));
    let output = command.current_dir(folder.path()).arg("check").args(options).arg(name).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn check_prints_the_number_of_rules() {
    assert_eq!(check(&[], "a.json", "{}"), (0, "0 rules\n".into(), String::new()));
    assert_eq!(check(&["--kind", "system"], "a.yml", "- qps: 1").1, "1 rule\n");
    assert_eq!(check(&["--format", "toml"], "a", "system = [{qps = 1}, {qps = 2}]").1, "2 rules\n");
}

#[test]
fn check_fails_with_the_cause() {
    let error = "error: a.yaml: line 3: flow[0].cuont (on \"a\"): unknown field; did you mean `count`?\n";
    assert_eq!(check(&[], "a.yaml", "flow:\n- resource: a\n  cuont: 1"), (1, String::new(), error.into()));
}

#[test]
fn warnings_stay_out_of_the_printed_rules_and_fail_only_when_strict() {
    let json = r#"{"flow": [{"resource": "/users/:id", "count": 1}]}"#;
    let (code, printed, warned) = check(&["--print"], "a.json", json);
    assert_eq!((code, Rules::from_json(&printed)), (0, Rules::from_json(json)));
    assert!(warned.starts_with("warning: a.json: line 1: flow[0].resource"), "{warned}");
    assert_eq!(check(&["--strict"], "a.json", json).0, 1);
}

#[test]
fn the_schema_describes_every_field_that_is_printed() {
    let output = Command::new(env!("CARGO_BIN_EXE_sentinel")).arg("schema").output().unwrap();
    let schema: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let yaml = "flow: {resource: a, count: 1, controlBehavior: 3}\nparamFlow: {resource: a, count: 1, paramIdx: 0}";
    let printed: serde_json::Map<_, _> = serde_json::from_str(&check(&["--print"], "a.yaml", yaml).1).unwrap();
    assert_eq!(printed.len(), 2);
    for (key, rules) in printed {
        let reference = schema["properties"][&key]["items"]["$ref"].as_str().unwrap();
        let fields = &schema.pointer(&reference[1..]).unwrap()["properties"];
        for field in rules[0].as_object().unwrap().keys() {
            assert!(fields[field]["description"].is_string(), "{key}.{field}");
        }
    }
}

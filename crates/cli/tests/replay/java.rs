//! The traces in `conformance/`, which were recorded from Java Sentinel 1.8.9.

use std::{fs, path::Path, process::Command};

/// The first line on which the replay of `case` differs from the recording.
fn first_difference(case: &Path) -> Option<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sentinel"));
    let output = command
        .current_dir(case)
        .args(["replay", "--rules", "rules.json", "--decisions", "calls.jsonl"])
        .output()
        .unwrap();
    if !output.status.success() {
        return Some(format!("{}: {}", case.display(), String::from_utf8_lossy(&output.stderr)));
    }
    let (ours, java) =
        (String::from_utf8(output.stdout).unwrap(), fs::read_to_string(case.join("expected.txt")).unwrap());
    assert_eq!(ours.lines().count(), java.lines().count(), "{}", case.display());
    let (line, (ours, java)) = (1..).zip(ours.lines().zip(java.lines())).find(|(_, (ours, java))| ours != java)?;
    Some(format!("{}: line {line}: `{ours}`, but Java decided `{java}`", case.display()))
}

#[test]
fn every_decision_is_the_one_that_java_made() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/replay/conformance");
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert_eq!(cases.len(), 37);
    let differences: Vec<_> = cases.iter().filter_map(|case| first_difference(case)).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

//! A watched file, on tokio's paused clock.

use std::{fs, path::PathBuf, time::Duration};

use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tower_sentinel::{
    Sentinel,
    config::{RuleFile, RuleSink},
    rules::{FlowRule, RuleKind, Rules, SystemRule},
};

use crate::{Log, assert_says, limit};

/// The time in which an edit takes effect.
const PROMISED: Duration = Duration::from_secs(2);

fn file(name: &str, content: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    (folder, path)
}

async fn watching(file: RuleFile) -> Sentinel {
    let sentinel = Sentinel::new();
    file.watch(&sentinel).await.unwrap();
    sentinel
}

#[tokio::test(start_paused = true)]
async fn an_edit_takes_effect_within_two_seconds_even_if_it_keeps_the_size_and_time() {
    let (_folder, path) = file("rules.json", "");
    let write = |count| {
        fs::write(&path, limit(count).to_json()).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    write(1);
    let start = Instant::now();
    let sentinel = watching(RuleFile::new(&path)).await;
    assert_eq!(start.elapsed(), Duration::ZERO, "an old file needs no time to settle");
    // A new inode, since the kernel's change time may not have ticked.
    fs::rename(&path, path.with_extension("old")).unwrap();
    write(2);
    sleep(PROMISED).await;
    assert_eq!(sentinel.rules(), limit(2));
}

#[tokio::test(start_paused = true)]
async fn an_emptied_half_written_or_deleted_file_keeps_the_rules_and_is_reported_once() {
    let log = Log::capture();
    let (_folder, path) = file("rules.json", &limit(1).to_json());
    let sentinel = watching(RuleFile::new(&path)).await;
    for (failures, content) in (1..).zip([Some(""), Some(r#"{"flow": [{"resource": "orders", "cou"#), None]) {
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        sleep(10 * PROMISED).await;
        assert_eq!(sentinel.rules(), limit(1));
        assert_eq!((sentinel.health().reload_failures, log.count("rules.json") as u64), (failures, failures));
    }
    fs::write(&path, "[]").unwrap();
    sleep(PROMISED).await;
    assert!(sentinel.rules().is_empty());
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_symlink_swap_as_kubernetes_does_it_is_picked_up() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str, count| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("rules.json"), limit(count).to_json()).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..v1", 1);
    symlink("..data/rules.json", at("rules.json")).unwrap();
    let sentinel = watching(RuleFile::new(at("rules.json"))).await;
    publish("..v2", 2);
    fs::remove_dir_all(at("..v1")).unwrap();
    sleep(PROMISED).await;
    assert_eq!((&sentinel.rules(), sentinel.health().reload_failures), (&limit(2), 0));
}

#[tokio::test(start_paused = true)]
async fn yaml_that_is_still_being_written_is_not_applied_though_each_part_is_valid() {
    let (_folder, path) = file("rules.yaml", "flow: [{resource: orders, count: 1}]");
    let sentinel = watching(RuleFile::new(&path)).await;
    let yaml = "flow:\n- resource: orders\n  count: 20000";
    for end in yaml.len() - 4..=yaml.len() {
        fs::write(&path, &yaml[..end]).unwrap();
        sleep(Duration::from_millis(900)).await;
        assert_eq!(sentinel.rules(), limit(1));
    }
    sleep(PROMISED).await;
    assert_eq!(sentinel.rules(), limit(20_000));
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_load_is_an_error_to_the_caller() {
    let (folder, path) = file("rules.json", r#"{"flows": []}"#);
    let sentinel = Sentinel::new();
    assert_says(&RuleFile::new(path).watch(&sentinel).await.unwrap_err(), "did you mean `flow`");
    assert_says(
        &RuleFile::new(folder.path().join("no.json")).watch(&sentinel).await.unwrap_err(),
        "no.json: cannot read",
    );
    assert_eq!(sentinel.health().reload_failures, 0);
}

#[tokio::test(start_paused = true)]
async fn each_file_changes_only_its_own_kinds_until_it_is_stopped() {
    let (_one, flow) = file("flow.json", r#"[{"resource": "orders", "count": 1}]"#);
    let (_two, system) = file("system.toml", "qps = 9");
    let sentinel = watching(RuleFile::new(&flow).kind(RuleKind::Flow)).await;
    let following = RuleFile::new(&system).kind(RuleKind::System).watch(&sentinel).await.unwrap();
    assert_eq!(sentinel.rules(), limit(1).with(SystemRule::new().qps(9)));
    following.stop();
    fs::write(flow, "[]").unwrap();
    fs::write(system, "qps = 1").unwrap();
    sleep(PROMISED).await;
    assert_eq!(sentinel.rules(), Rules::new().with(SystemRule::new().qps(9)));
}

#[tokio::test(start_paused = true)]
async fn a_save_reaches_whoever_watches_the_file() {
    let (_folder, path) = file("rules.toml", "flow = []");
    let file = RuleFile::new(path);
    let sink: Box<dyn RuleSink> = Box::new(file.writable());
    let sentinel = watching(file).await;
    let rules = Rules::new().with(FlowRule::concurrency("reports", 4));
    sink.save(&rules, None).await.unwrap();
    sleep(PROMISED).await;
    assert_eq!(sentinel.rules(), rules);
}

#[tokio::test(start_paused = true)]
async fn a_save_that_is_undone_at_once_is_undone_in_the_process_too() {
    let (_folder, path) = file("rules.json", &limit(1).to_json());
    let file = RuleFile::new(&path);
    let sentinel = watching(file.clone()).await;
    // What the console does, and then a deployment that puts the old file back between two looks.
    file.writable().save(&limit(2), Some(&limit(1))).await.unwrap();
    sentinel.load_rules(limit(2)).unwrap();
    fs::write(&path, limit(1).to_json()).unwrap();
    sleep(PROMISED).await;
    assert_eq!(sentinel.rules(), limit(1));
}

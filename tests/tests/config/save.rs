//! Saving to a file.

use std::fs;

use futures::future::join_all;
use tower_sentinel::{
    config::{RuleFile, RuleSink, SaveError},
    rules::{FlowRule, RuleKind, Rules, SystemRule},
};

use crate::{assert_says, limit, sample};

#[tokio::test]
async fn a_save_keeps_content_that_it_did_not_expect() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.yaml");
    let file = RuleFile::new(&path).kind(RuleKind::Flow);
    let (sink, loaded) = (file.writable(), limit(1).with(SystemRule::new().qps(9)));
    sink.save(&limit(2), Some(&loaded)).await.expect("a missing file has nothing to lose");

    // Other rules, a mistake, and a file that is being written.
    for theirs in ["- {resource: orders, count: 3}", "- {resource: orders, cuont: 1}", ""] {
        fs::write(&path, theirs).unwrap();
        let error = sink.save(&limit(2), Some(&loaded)).await.unwrap_err();
        assert!(matches!(error, SaveError::Conflict(_)), "{error}");
        assert_says(&error, "rules.yaml");
        assert_eq!(fs::read_to_string(&path).unwrap(), theirs);
    }
    fs::write(&path, "# The same rule, spelled another way.\nResource: orders\ncount: '1'").unwrap();
    sink.save(&limit(2), Some(&loaded)).await.unwrap();
    assert_eq!(file.read().unwrap().rules, limit(2));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "no draft is left behind");
}

#[cfg(unix)]
#[tokio::test]
async fn of_racing_saves_from_one_version_exactly_one_wins() {
    let folder = tempfile::tempdir().unwrap();
    let file = RuleFile::new(folder.path().join("rules.json"));
    // In the first round there is no file yet.
    let mut current = limit(0);
    for round in 1..=30 {
        let save = async |count| file.writable().save(&limit(count), Some(&current)).await.map(|()| limit(count));
        let results = join_all((0..8).map(|writer| save(round * 8 + writer))).await;
        let (won, lost): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
        assert!(lost.iter().all(|result| matches!(result, Err(SaveError::Conflict(_)))), "{lost:?}");
        current = file.read().unwrap().rules;
        assert_eq!(won, [Ok(current.clone())]);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_overwrite_keeps_out_of_a_save_that_is_under_way() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.json");
    let sink = RuleFile::new(&path).writable();
    sink.save(&limit(1), None).await.unwrap();

    // The holder has compared the content, so its rename would undo whatever is written now.
    let other_save = fs::File::open(&path).unwrap();
    other_save.lock().unwrap();
    assert_says(&sink.save(&limit(2), None).await.unwrap_err(), "another program is saving it");
    drop(other_save);
    sink.save(&limit(2), None).await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn a_save_through_a_link_to_a_missing_file_makes_that_file() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("rules.json");
    std::os::unix::fs::symlink("current.json", &link).unwrap();
    RuleFile::new(&link).writable().save(&limit(2), Some(&limit(1))).await.unwrap();
    assert_eq!(RuleFile::new(folder.path().join("current.json")).read().unwrap().rules, limit(2));
}

#[tokio::test]
async fn a_failed_save_says_why_and_leaves_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = RuleFile::new(folder.path().join("rules.json"));
    file.writable().save(&sample(), None).await.unwrap();
    assert_says(&file.writable().save(&Rules::new().with(FlowRule::qps("a", -1)), None).await.unwrap_err(), "count");
    assert_eq!(file.read().unwrap().rules, sample());
    let lost = RuleFile::new(folder.path().join("gone/rules.json"));
    assert_says(&lost.writable().save(&sample(), None).await.unwrap_err(), "cannot write");
}

#[cfg(unix)]
#[tokio::test]
async fn a_save_keeps_a_symlink_and_the_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (link, target) = (folder.path().join("rules.json"), folder.path().join("target"));
    fs::write(&target, "{}").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, &link).unwrap();
    RuleFile::new(&link).writable().save(&sample(), None).await.unwrap();
    assert!(link.is_symlink());
    assert_eq!(RuleFile::new(&target).read().unwrap().rules, sample());
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn a_new_file_has_the_permissions_of_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let [saved, other] = ["rules.json", "other"].map(|name| folder.path().join(name));
    RuleFile::new(&saved).writable().save(&sample(), None).await.unwrap();
    fs::write(&other, "").unwrap();
    assert_eq!(fs::metadata(saved).unwrap().permissions(), fs::metadata(other).unwrap().permissions());
}

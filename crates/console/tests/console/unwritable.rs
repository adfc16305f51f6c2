//! Saves that the file system refuses lose nothing, and say why.

use std::{env, fs, path::Path, process::Command};

use tower_sentinel_config::RuleFile;

use crate::site::{Site, answer};

const RULES: &str = r#"{"flow": [{"resource": "orders", "count": 100}]}"#;

async fn assert_refused(folder: &Path, cause: &str) {
    let path = folder.join("rules.json");
    let site = Site::with(RULES, |console| console.save_to(RuleFile::new(&path).writable())).await;
    let (status, problem) = answer(site.put_rules("{}")).await;
    let detail = problem["detail"].as_str().unwrap_or_default().to_lowercase();
    assert!(status == 502 && detail.contains("rules.json") && detail.contains(cause), "{status} {problem}");
    site.assert_rules(RULES);
    assert_eq!(fs::read_to_string(&path).unwrap(), RULES);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[tokio::test]
async fn a_read_only_file_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.json");
    fs::write(&path, RULES).unwrap();
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    assert_refused(folder.path(), "permission denied").await;
}

/// Runs itself in a namespace, where it can mount, or where it is not root and so is bound by permissions.
#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn nor_is_one_in_a_folder_that_is_closed_or_mounted_read_only() {
    if let (Ok(folder), Ok(cause)) = (env::var("REFUSING_FOLDER"), env::var("REFUSING_CAUSE")) {
        return assert_refused(folder.as_ref(), &cause).await;
    }
    let cases = [
        ("-U", r#"chmod 555 "$REFUSING_FOLDER""#, "permission denied"),
        ("-rm", r#"mount -o bind,ro "$REFUSING_FOLDER" "$REFUSING_FOLDER""#, "read-only file system"),
    ];
    for (namespace, prepare, cause) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("rules.json"), RULES).unwrap();
        let script = format!(
            r#"{prepare} && "$0" --ignored unwritable::nor_is_one; status=$?; chmod 755 "$REFUSING_FOLDER"; exit $status"#
        );
        let mut command = Command::new("unshare");
        command.args([namespace, "sh", "-c", &script]).arg(env::current_exe().unwrap());
        let output = command.env("REFUSING_FOLDER", folder.path()).env("REFUSING_CAUSE", cause).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
}

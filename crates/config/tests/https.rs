//! Rules behind an https URL: `cargo test -p tower-sentinel-config --features https --test https -- --ignored`.

// Elsewhere the system's certificates cannot be replaced for one process.
#![cfg(target_os = "linux")]

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use futures::StreamExt;
use tower_sentinel_config::RuleUrl;
use tower_sentinel_core::{Rules, Sentinel, rules::FlowRule};

const TEST: &str = "a_poller_trusts_the_systems_certificates_and_no_others";
/// Set for the inner run of the test, to the folder with the certificates.
const FOLDER: &str = "HTTPS_TEST_FOLDER";

fn openssl(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(line.split_whitespace()).current_dir(folder);
    command
}

fn make_certificate(folder: &Path, name: &str, extra: &str) {
    let request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let line = format!("{request} -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}");
    let output = openssl(folder, &line).output().expect("openssl is on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Serves the folder's files on loopback, until it is dropped.
struct Server(Child);

impl Server {
    fn start(folder: &Path, certificate: &str) -> (Self, RuleUrl) {
        let line = format!("s_server -WWW -accept 127.0.0.1:0 -cert {certificate}.pem -key {certificate}.key");
        let mut server = Self(openssl(folder, &line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| line.strip_prefix("ACCEPT ").map(str::to_owned)).expect("it listens");
        (server, RuleUrl::new(&format!("https://{address}/rules.yaml")).unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The trusted certificates are named by the environment, so the test runs itself again with its own.
fn run_with_own_certificates() {
    let folder = tempfile::tempdir().unwrap();
    let leaf = |address| format!("-addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE");
    make_certificate(folder.path(), "ca", "");
    make_certificate(folder.path(), "good", &format!("-CA ca.pem -CAkey ca.key {}", leaf("127.0.0.1")));
    make_certificate(folder.path(), "misnamed", &format!("-CA ca.pem -CAkey ca.key {}", leaf("127.0.0.2")));
    make_certificate(folder.path(), "unsigned", &leaf("127.0.0.1"));
    let mut again = Command::new(env::current_exe().unwrap());
    again.args([TEST, "--ignored"]).env(FOLDER, folder.path()).env("SSL_CERT_FILE", folder.path().join("ca.pem"));
    let output = again.env("NO_PROXY", "127.0.0.1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_poller_trusts_the_systems_certificates_and_no_others() {
    let Some(folder) = env::var_os(FOLDER) else { return run_with_own_certificates() };
    let folder = Path::new(&folder);

    let (_server, url) = Server::start(folder, "good");
    let mut changes = url.every(Duration::from_millis(10)).changes().boxed();
    for count in [1, 2] {
        fs::write(folder.join("rules.yaml"), format!("flow: [{{resource: orders, count: {count}}}]")).unwrap();
        assert_eq!(changes.next().await, Some(Ok(Rules::new().with(FlowRule::qps("orders", count)))));
    }

    for (certificate, cause) in [("unsigned", "UnknownIssuer"), ("misnamed", "not valid for name")] {
        let (_server, url) = Server::start(folder, certificate);
        let error = url.watch(&Sentinel::new()).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

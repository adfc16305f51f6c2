//! A server that counts in memory, on loopback and a manual clock.

mod envoy;
mod folder;
mod tokens;

use std::{fs, time::Duration};

use tempfile::TempDir;
use tower_sentinel_config::RuleFile;
use tower_sentinel_core::{ManualClock, Sentinel};
use tower_sentinel_server::{Options, Server};

/// The start of an hour.
const START: Duration = Duration::from_secs(1_800_000_000);
/// It only turns a hang into a failure.
const PATIENT: Duration = Duration::from_secs(60);

struct Site {
    server: Server,
    sentinel: Sentinel,
    clock: ManualClock,
    folder: TempDir,
}

impl Site {
    async fn start(envoy_config: &str, rules: &str) -> Self {
        let (folder, clock, any) =
            (TempDir::new().unwrap(), ManualClock::starting_at(START), "127.0.0.1:0".parse().ok());
        let sentinel = Sentinel::builder().clock(clock.clone()).build();
        fs::create_dir(folder.path().join("envoy")).unwrap();
        fs::write(folder.path().join("envoy/shop.yaml"), envoy_config).unwrap();
        fs::write(folder.path().join("rules.json"), rules).unwrap();
        let options = Options {
            rules: Some(RuleFile::new(folder.path().join("rules.json")).settle(Duration::from_millis(10))),
            envoy_config: Some(folder.path().join("envoy")),
            sentinel: Some(sentinel.clone()),
            rls: any,
            tokens: any,
            console: any,
            ..Options::default()
        };
        Self { server: Server::start(options).await.unwrap(), sentinel, clock, folder }
    }
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENT, wait).await.unwrap();
}

#[tokio::test]
async fn a_server_that_cannot_start_says_why() {
    let site = Site::start("domain: shop", "{}").await;
    let (envoy_config, any) = (Some(site.folder.path().join("envoy")), "127.0.0.1:0".parse().ok());
    let envoy = Options { envoy_config, rls: any, console: any, ..Options::default() };
    for (options, cause) in [
        (Options::default(), "--envoy-config"),
        (Options { tokens: any, ..envoy.clone() }, "--tokens needs --rules"),
        (Options { rls: site.server.rls, ..envoy.clone() }, "cannot listen on"),
        (Options { console: "0.0.0.0:0".parse().ok(), ..envoy.clone() }, "token"),
        (Options { console_token: Some("short".into()), ..envoy.clone() }, "token"),
        (Options { envoy_config: Some("missing".into()), ..envoy }, "missing: cannot read"),
    ] {
        let error = Server::start(options).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

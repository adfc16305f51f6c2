//! The `sentinel serve` command, and the Redis that its processes share.

use std::{env, fs};

use tempfile::TempDir;

use crate::process::{Process, client, free_port};

pub(crate) async fn redis() -> (Process, String) {
    let port = free_port();
    let mut redis = Process::start(TempDir::new().unwrap(), &format!("redis-server --bind 127.0.0.1 --port {port}"));
    redis.until(async |redis| redis.log().contains("Ready to accept")).await;
    (redis, format!("redis://127.0.0.1:{port}"))
}

pub(crate) struct Serve {
    pub(crate) process: Process,
    console: u16,
}

impl Serve {
    /// Runs it in a folder that has the file `limits/config`.
    pub(crate) async fn start(config: &str, flags: &str) -> Self {
        let (dir, console) = (TempDir::new().unwrap(), free_port());
        fs::create_dir(dir.path().join("limits")).unwrap();
        fs::write(dir.path().join("limits/config"), config).unwrap();
        // Testing the whole workspace builds the command beside the folder of the test programs.
        let command = env::current_exe().unwrap().parent().unwrap().with_file_name("sentinel");
        let mut process =
            Process::start(dir, &format!("{} serve --console 127.0.0.1:{console} {flags}", command.display()));
        process
            .until(async |process| process.log().contains("Console on") && process.log().contains("limits are shared"))
            .await;
        Self { process, console }
    }

    pub(crate) async fn get(&self, path: &str) -> String {
        client().get(format!("http://127.0.0.1:{}{path}", self.console)).send().await.unwrap().text().await.unwrap()
    }
}

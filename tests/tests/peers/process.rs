//! Programs on loopback, which end when they are dropped.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

/// It only turns a hang into a failure.
pub(crate) const PATIENT: Duration = Duration::from_secs(90);

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENT, wait).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// These are below the ports that the system hands out, so a server that is down finds its own still free.
pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let candidate = || 24_000 + (std::process::id() as u16 % 4 * 120 + NEXT.fetch_add(2, Ordering::Relaxed)) % 900;
    // Nacos also takes these three.
    let is_free = |&port: &u16| {
        [port, port - 1000, port + 1000, port + 1001].iter().all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    std::iter::repeat_with(candidate).take(450).find(is_free).expect("a free port")
}

pub(crate) fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENT).build().unwrap()
}

/// A path from the top of the repository.
pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

pub(crate) struct Process {
    command: Command,
    child: Option<Child>,
    pub(crate) dir: TempDir,
}

impl Process {
    /// Runs `line`'s words in `dir`.
    pub(crate) fn start(dir: TempDir, line: &str) -> Self {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        let log = File::create(dir.path().join("log")).unwrap();
        command.args(words).current_dir(&dir).stderr(log.try_clone().unwrap()).stdout(log);
        let mut process = Self { command, child: None, dir };
        process.restart();
        process
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Asks it to stop, as Kubernetes does.
    pub(crate) fn terminate(&mut self) -> ExitStatus {
        let mut child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        child.wait().unwrap()
    }

    /// Starts it again, on the same data.
    pub(crate) fn restart(&mut self) {
        self.kill();
        let child = self.command.spawn();
        self.child = Some(child.unwrap_or_else(|error| panic!("{:?}: {error}", self.command.get_program())));
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// Waits until `holds`, unless the program has ended.
    pub(crate) async fn until(&mut self, mut holds: impl AsyncFnMut(&Self) -> bool) {
        let ready = async || {
            assert!(self.child.as_mut().unwrap().try_wait().unwrap().is_none(), "it ended:\n{}", self.log());
            holds(self).await
        };
        eventually("a server is ready", ready).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

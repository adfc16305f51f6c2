//! Real `redis-server` processes on loopback, which end when they are dropped.

use std::{
    fs::{self, File},
    net::TcpListener,
    process::{Child, Command},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use redis::FromRedisValue;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) port: u16,
    process: Child,
    dir: TempDir,
}

/// Waits for something that another process does. The deadline only turns a hang into a failure.
#[expect(clippy::disallowed_methods, reason = "Redis keeps its own time")]
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// These are below the ports that the system hands out, so a server that is down finds its own still free.
pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || 20_000 + (std::process::id() % 25 * 100 + NEXT.fetch_add(1, Ordering::Relaxed)) as u16 % 2500;
    // A Cluster's nodes talk to each other 10,000 higher.
    let is_free =
        |port: &u16| [*port, port + 10_000].iter().all(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    std::iter::repeat_with(candidate).take(2500).find(is_free).expect("a free port")
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with("")
    }

    /// `{port}` in `config` stands for the server's port. One that monitors a master is a Sentinel.
    pub(crate) fn with(config: &str) -> Self {
        Self::on(free_port(), config, false)
    }

    /// If it `has_own_clock`, [`set_clock`](Self::set_clock) works.
    pub(crate) fn on(port: u16, config: &str, has_own_clock: bool) -> Self {
        let dir = TempDir::new().unwrap();
        if has_own_clock {
            fs::write(dir.path().join("clock.c"), include_str!("clock.c")).unwrap();
            let compiled =
                Command::new("cc").args(["-shared", "-fPIC", "-o", "clock.so", "clock.c"]).current_dir(&dir).status();
            assert!(compiled.unwrap().success());
        }
        let config = format!("bind 127.0.0.1\nport {{port}}\n{config}").replace("{port}", &port.to_string());
        fs::write(dir.path().join("redis.conf"), config).unwrap();
        let mut server = Self { port, process: launch(&dir), dir };
        server.await_ready();
        server
    }

    /// Puts its time of day `seconds` ahead of the machine's.
    pub(crate) fn set_clock(&self, seconds: i64) {
        fs::write(self.dir.path().join("next"), seconds.to_string()).unwrap();
        fs::rename(self.dir.path().join("next"), self.dir.path().join("clock")).unwrap();
    }

    /// Makes three masters share the slots.
    pub(crate) fn form_cluster(nodes: &[Self]) {
        for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
            node.command::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        nodes.iter().for_each(|node| node.command::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[0].port)));
        let known = format!("cluster_known_nodes:{}", nodes.len());
        let is_ready = |info: String| info.contains("cluster_state:ok") && info.contains(&known);
        eventually("the Cluster has formed", || nodes.iter().all(|node| is_ready(node.command("CLUSTER INFO"))));
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs the command that is `line`'s words.
    pub(crate) fn command<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_command(line).unwrap()
    }

    pub(crate) fn try_command<T: FromRedisValue>(&self, line: &str) -> redis::RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Starts it again on the same port, with no data.
    pub(crate) fn restart(&mut self) {
        self.kill();
        self.process = launch(&self.dir);
        self.await_ready();
    }

    /// Freezes the process, so that its connections stay open and silent.
    pub(crate) fn pause(&self) {
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
    }

    pub(crate) fn resume(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    fn await_ready(&mut self) {
        eventually("redis-server has started", || {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "redis-server ended:\n{log}");
            log.contains("Ready to accept connections") || log.contains("+monitor")
        });
    }
}

fn launch(dir: &TempDir) -> Child {
    let is_sentinel = fs::read_to_string(dir.path().join("redis.conf")).unwrap().contains("sentinel monitor");
    let role: &[&str] = if is_sentinel { &["--sentinel"] } else { &["--save", ""] };
    let log = File::create(dir.path().join("log")).unwrap();
    let mut command = Command::new("redis-server");
    command.arg("redis.conf").args(role).current_dir(dir).stderr(log.try_clone().unwrap()).stdout(log);
    command.envs(Some(dir.path().join("clock.so")).filter(|clock| clock.exists()).map(|clock| ("LD_PRELOAD", clock)));
    command.spawn().expect("redis-server should be installed")
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

//! Edits that are saved to Redis.

use std::{net::TcpListener, process::Stdio};

use reqwest::Method;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tower_sentinel_core::{Rules, Sentinel};
use tower_sentinel_redis::Redis;

use crate::site::{Site, answer, eventually};

const HIGH: &str = r#"{"flow": [{"resource": "orders", "count": 100}]}"#;
const LOW: &str = r#"{"flow": [{"resource": "orders", "count": 2}]}"#;

/// A server that ends when it is dropped, and keeps its data through a restart.
pub(crate) struct RedisServer {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl RedisServer {
    /// Another test may take its port first, and then it tries another.
    pub(crate) async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        for _ in 0..10 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if let Some(process) = spawn(port, &folder).await {
                return Self { process, port, folder };
            }
        }
        panic!("redis-server does not start");
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn redis(&self) -> Redis {
        Redis::open(&self.url()).unwrap()
    }

    pub(crate) async fn stop(&mut self) {
        self.process.kill().await.unwrap();
    }

    pub(crate) async fn restart(&mut self) {
        self.process = spawn(self.port, &self.folder).await.expect("the port is still free");
    }
}

async fn spawn(port: u16, folder: &TempDir) -> Option<Child> {
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--appendonly", "yes"]);
    let mut server =
        command.current_dir(folder).stdout(Stdio::piped()).kill_on_drop(true).spawn().expect("redis-server is on PATH");
    let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    while !lines.next_line().await.unwrap()?.contains("Ready to accept connections") {}
    Some(server)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_edit_reaches_the_other_replicas_and_is_refused_while_redis_is_down() {
    let mut server = RedisServer::start().await;
    let key = server.redis().rules("rules", "changes");
    let site = Site::with(HIGH, |console| console.save_to(key.writable())).await;
    assert_eq!(answer(site.request(Method::PUT, "/api/rules?save=true").body(HIGH)).await.1["saved"], true);
    let other = Sentinel::new();
    key.watch(&other).await.expect("the console has filled the key");
    assert_eq!(other.rules(), site.sentinel.rules());

    assert_eq!(answer(site.put_rules(LOW)).await.1["saved"], true);
    eventually(|| other.rules() == Rules::from_json(LOW).unwrap()).await;

    // A replica that has not heard of that edit cannot undo it.
    let deaf = Site::with(HIGH, |console| console.save_to(key.writable())).await;
    let (code, problem) = answer(deaf.put_rules("{}")).await;
    assert!(code == 409 && problem["detail"].as_str().unwrap().contains(r#"Redis key "rules""#), "{problem}");

    server.stop().await;
    let (code, problem) = answer(site.put_rules(HIGH)).await;
    assert!(code == 502 && problem["detail"].as_str().unwrap().contains("cannot reach Redis"), "{problem}");
    site.assert_rules(LOW);
    assert_eq!(answer(site.request(Method::PUT, "/api/rules?save=false").body(HIGH)).await.1["saved"], false);
    site.assert_rules(HIGH);
}

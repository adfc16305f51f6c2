//! Passwords, TLS, Sentinel and Cluster.

use std::{fs, path::Path, process::Command, time::Duration};

use tempfile::TempDir;
use tokio::runtime::Runtime;
use tower_sentinel_config::RuleSink;

use crate::{server::eventually, *};

/// An ACL user with the rights that the manual lists.
const USER: &str = "shop on >secret ~sentinel:* ~rules &changes +evalsha +eval +time +hgetall +hset +hdel +pexpire \
                    +zadd +zremrangebyscore +zcard +ping +select +getrange +subscribe +set +publish \
                    +hexists +hlen +hvals +zrange +zrangebyscore +zrem +zremrangebyrank";

/// Stores rules, has three replicas follow a change to them, and checks that they share the limit.
fn assert_shares_rules_and_limits(redis: &Redis) -> (Runtime, [Sentinel; 3]) {
    let runtime = Runtime::new().unwrap();
    let (fleet, key) = (fleet_on(redis, &Rules::new(), PATIENT), redis.rules("rules", "changes"));
    runtime.block_on(key.writable().save(&Rules::new(), None)).unwrap();
    for sentinel in &fleet {
        runtime.block_on(key.watch(sentinel)).unwrap();
    }
    runtime.block_on(key.writable().save(&only(hourly_per_user(KeyedLimit::qps(5))), None)).unwrap();
    eventually("every replica has the rule", || fleet.iter().all(|sentinel| sentinel.rules().len() == 1));
    for user in 0..30 {
        assert_eq!(admitted_for(&fleet, &user.to_string(), 12), 5);
    }
    (runtime, fleet)
}

fn cluster() -> [Server; 3] {
    let nodes = [(); 3].map(|()| Server::with("cluster-enabled yes"));
    Server::form_cluster(&nodes);
    nodes
}

fn cluster_url(nodes: &[Server]) -> String {
    let hosts: Vec<_> = nodes.iter().map(|node| format!("127.0.0.1:{}", node.port)).collect();
    format!("redis+cluster://{}", hosts.join(","))
}

fn refusal(redis: &Redis) -> String {
    Runtime::new().unwrap().block_on(redis.ping()).unwrap_err().to_string()
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_or_a_user_with_the_documented_rights_is_enough() {
    let server = Server::with(&format!("requirepass p@ss/word\nuser {USER}"));
    let url = |user: &str, database: u8| format!("redis://{user}@127.0.0.1:{}/{database}", server.port);
    assert_shares_rules_and_limits(&Redis::open(&url(":p%40ss%2Fword", 0)).unwrap());
    assert_shares_rules_and_limits(&Redis::open(&url("shop:secret", 1)).unwrap());

    let wrong = Redis::open(&url(":hunter2", 0)).unwrap();
    let message = refusal(&wrong);
    assert!(message.contains("password") && !message.contains("hunter2"), "{message}");
    await_fallback(&[replica(&wrong, &Rules::new(), PATIENT)]);
}

fn openssl(dir: &Path, name: &str, extra: &str) {
    let common = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let line = format!("{common} -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}");
    let output = Command::new("openssl").args(line.split_whitespace()).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn tls_verifies_the_server_and_presents_a_client_certificate() {
    let dir = TempDir::new().unwrap();
    openssl(dir.path(), "ca", "");
    openssl(dir.path(), "stranger", "");
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    openssl(dir.path(), "node", signed);
    let (path, read) = (dir.path().display(), |name: &str| fs::read(dir.path().join(name)).unwrap());
    let tls = format!(
        "port 0\ntls-port {{port}}\ntls-cert-file {path}/node.pem\ntls-key-file {path}/node.key\n\
         tls-ca-cert-file {path}/ca.pem\ntls-replication yes\n"
    );
    let server = Server::with(&tls);
    let trusting = |url: &str, root| {
        let redis = Redis::open(url).unwrap().root_certificate(read(root)).unwrap();
        redis.client_certificate(read("node.pem"), read("node.key")).unwrap()
    };
    let url = format!("rediss://127.0.0.1:{}", server.port);
    assert_shares_rules_and_limits(&trusting(&url, "ca.pem"));
    let message = refusal(&trusting(&url, "stranger.pem"));
    assert!(message.contains("certificate"), "{message}");

    let sentinel = Server::with(&format!("{tls}sentinel monitor main 127.0.0.1 {} 1", server.port));
    assert_shares_rules_and_limits(&trusting(
        &format!("rediss+sentinel://127.0.0.1:{}/main/1", sentinel.port),
        "ca.pem",
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn a_fleet_follows_sentinel_to_a_new_master_and_keeps_its_counts() {
    let mut master = Server::with(&format!("user {USER} +role\nrepl-diskless-sync-delay 0"));
    let standby = Server::with(&format!("user {USER} +role\nreplicaof 127.0.0.1 {}", master.port));
    let is_synced = || standby.command::<String>("INFO replication").contains("master_link_status:up");
    eventually("the standby has synced", is_synced);
    let sentinel = Server::with(&format!(
        "requirepass watch\nsentinel monitor main 127.0.0.1 {} 1\n\
         sentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000",
        master.port
    ));
    let silent = Server::start();
    silent.pause();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", silent.port, sentinel.port);
    let redis = Redis::open(&format!("redis+sentinel://shop:secret@{hosts}/main?sentinel_password=watch")).unwrap();
    let (runtime, fleet) = assert_shares_rules_and_limits(&redis);
    assert_eq!(admitted_for(&fleet, "ann", 3), 3);
    let counters = |server: &Server| server.command::<Vec<String>>("KEYS *:limit:*").len();
    assert_eq!(admitted_for(&fleet, "last", 1), 1);
    eventually("the standby has the counts", || counters(&standby) == counters(&master));

    master.kill();
    await_fallback(&fleet);
    await_connected(&fleet);
    assert_eq!(admitted_for(&fleet, "ann", 12), 2);
    runtime.block_on(redis.rules("rules", "changes").writable().save(&Rules::new(), None)).unwrap();
    eventually("every replica hears from the new master", || fleet.iter().all(|sentinel| sentinel.rules().is_empty()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_spreads_the_counters_over_its_nodes() {
    let nodes = cluster();
    nodes.iter().for_each(|node| node.command::<()>(&format!("ACL SETUSER {USER} +cluster|slots")));
    let url = cluster_url(&nodes).replace("://", "://shop:secret@");
    let (_runtime, fleet) = assert_shares_rules_and_limits(&Redis::open(&url).unwrap());
    assert!(nodes.iter().all(|node| !node.command::<Vec<String>>("KEYS *:limit:*").is_empty()));

    nodes.iter().for_each(|node| node.command::<()>("SCRIPT FLUSH"));
    assert_eq!(admitted_for(&fleet, "ann", 12), 5);
    assert_eq!(fleet.map(|sentinel| sentinel.cluster_status().outages), [0; 3]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_shard_is_one_outage_even_though_heartbeats_get_through() {
    let nodes = cluster();
    let redis = Redis::open(&cluster_url(&nodes)).unwrap();
    let fleet = fleet_on::<1>(&redis, &only(hourly_per_user(KeyedLimit::qps(5))), Duration::from_secs(1));
    let has_heartbeats = |node: &Server| !node.command::<Vec<String>>("KEYS *:replicas").is_empty();
    let shard = nodes.iter().find(|node| !has_heartbeats(node)).unwrap();
    shard.pause();
    (0..30).for_each(|user| assert_eq!(admitted_for(&fleet, &user.to_string(), 1), 1));
    await_fallback(&fleet);
    let before = fleet[0].cluster_status();
    eventually("heartbeats get through", || fleet[0].cluster_status().round_trips >= before.round_trips + 2);
    assert_eq!(fleet[0].cluster_status().state, ClusterState::FallingBack);

    shard.resume();
    await_connected(&fleet);
    assert_eq!(fleet[0].cluster_status().outages, before.outages);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_takes_one_key_in_a_script_is_given_one() {
    let server = Server::with("cluster-enabled yes");
    server.command::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("it serves", || server.command::<String>("CLUSTER INFO").contains("cluster_state:ok"));
    let [sentinel] = fleet(&server, &only(hourly_per_user(KeyedLimit::qps(1))));
    let calls = futures::future::join_all((0..2000).map(|call| sentinel.call("orders").arg(call / 2).enter()));
    let passed = futures::executor::block_on(calls).iter().filter(|entry| entry.is_ok()).count();
    assert_eq!((passed, sentinel.cluster_status().outages), (1000, 0));
}

#[test]
#[ignore = "needs redis-server"]
fn a_provider_renews_credentials_that_have_expired() {
    let (server, token) = (Server::start(), std::sync::Arc::new(parking_lot::Mutex::new("first")));
    server.command::<()>("ACL SETUSER shop on >first ~* &* +@all");
    let current = token.clone();
    let redis = open(&server)
        .credentials(move || std::future::ready(Ok::<_, String>(("shop".into(), current.lock().to_string()))));
    let fleet = fleet_on::<1>(&redis, &only(hourly(10)), PATIENT);
    assert_eq!(admitted(&fleet, 4), 4);
    let both_are_connected = || server.command::<String>("CLIENT LIST").matches("user=shop").count() == 2;
    eventually("the fleet view connects", both_are_connected);

    *token.lock() = "second";
    server.command::<()>("ACL SETUSER shop resetpass >second");
    assert_eq!(server.command::<u32>("CLIENT KILL USER shop"), 2);
    eventually("the connection is lost", || fleet[0].cluster_status().outages == 1);
    await_connected(&fleet);
    assert_eq!((admitted(&fleet, 10), counted(&server)), (6, 10));
    eventually("the fleet view connects again", both_are_connected);

    let failing = open(&server).credentials(|| std::future::ready(Err("no token")));
    assert!(refusal(&failing).contains("credentials failed: no token"));
}

//! Settings, and what happens with no Redis at all.

use std::{fs, net::TcpListener};

use tempfile::NamedTempFile;
use tower_sentinel_core::{ManualClock, cluster::ClusterState, rules::ClusterConfig};
use tower_sentinel_redis::Error;

use crate::*;

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("localhost:6379", "must start with"),
        ("http://:secret@localhost", "must start with"),
        ("redis://:secret@localhost:port", "did not parse"),
        ("redis://:secret@localhost/first", "database"),
        ("rediss://:secret@localhost/#insecure", "root certificate"),
        ("redis+sentinel://:secret@a,b", "master's name"),
        ("redis+sentinel://a,b/main?password=secret", "sentinel_password"),
        ("redis+cluster://:secret@a,b/1", "no database"),
    ] {
        let message = Redis::open(url).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{url}: {message}");
    }
}

#[test]
fn a_sentinel_without_a_port_gets_the_usual_one() {
    let shown = format!("{:?}", Redis::open("redis+sentinel://:secret@a,b:1,[::1]/main").unwrap());
    assert!(shown.contains(r#""a:26379", "b:1""#) && shown.matches(":26379").count() == 2, "{shown}");
}

#[test]
fn a_path_in_place_of_a_certificate_is_refused() {
    let open = |url| Redis::open(url).unwrap();
    assert!(matches!(open("rediss://localhost").root_certificate("ca.pem"), Err(Error::Tls(_))));
    assert!(matches!(open("rediss://localhost").client_certificate("me.pem", "me.key"), Err(Error::Tls(_))));
}

#[test]
fn limits_start_once_and_under_a_plain_namespace() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (redis, sentinel) =
        (Redis::open(&format!("redis://{}", silent.local_addr().unwrap())).unwrap(), Sentinel::new());
    for namespace in ["", "a:b", "{shop}"] {
        assert!(matches!(redis.limits(namespace).start(&sentinel), Err(Error::Namespace(_))));
    }
    redis.limits("shop").start(&sentinel).unwrap();
    assert!(matches!(redis.limits("shop").start(&sentinel), Err(Error::AlreadyShared(_))));
}

#[test]
fn with_no_token_service_a_rule_is_enforced_locally_and_says_so_once() {
    let (clock, log) = (ManualClock::new(), NamedTempFile::new().unwrap());
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish());
    let fleet = [Sentinel::builder().clock(clock.clone()).build()];
    fleet[0].load_rules(only(FlowRule::qps("orders", 5).cluster(ClusterConfig::total().fail_open()))).unwrap();
    assert_eq!(admitted(&fleet, 20), 5);
    clock.advance(Duration::from_secs(1));
    assert_eq!(admitted(&fleet, 20), 5);

    assert_eq!(fleet[0].cluster_status().state, ClusterState::Local);
    assert_eq!(fs::read_to_string(log.path()).unwrap().matches("enforced locally").count(), 1);
}

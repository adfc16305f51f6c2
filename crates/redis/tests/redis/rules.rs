//! Rules at a key and on a channel.

use futures::{Stream, StreamExt, future::join_all};
use tokio::{runtime::Runtime, time::timeout};
use tower_sentinel_config::{RuleSink, SaveError};
use tower_sentinel_core::rules::{RuleError, RuleKind, format::MAX_BYTES};

use crate::*;

/// As Java's publishers write it.
fn list(count: u32) -> String {
    format!(r#"[{{"resource":"orders","count":{count}}}]"#)
}

fn flow_changes(server: &Server) -> impl Stream<Item = Result<Rules, RuleError>> + Unpin + use<> {
    open(server).rules("rules", "changes").kind(RuleKind::Flow).changes().boxed()
}

async fn next_count(changes: &mut (impl Stream<Item = Result<Rules, RuleError>> + Unpin)) -> Result<f64, String> {
    let item = timeout(PATIENT, changes.next()).await.expect("a change").unwrap();
    item.map(|rules| rules.flow[0].count).map_err(|error| error.to_string())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_key_is_read_again_at_each_message() {
    let server = Server::start();
    let announce = |text: &str| {
        [format!("SET rules {text}"), format!("PUBLISH changes {text}")].map(|line| server.command::<()>(&line))
    };
    announce(&list(1));
    let mut changes = flow_changes(&server);
    assert_eq!(next_count(&mut changes).await, Ok(1.0));
    announce(&list(2));
    assert_eq!(next_count(&mut changes).await, Ok(2.0));
    announce(r#"[{"resource":"orders"}]"#);
    let error = next_count(&mut changes).await.unwrap_err();
    assert!(error.contains(r#"Redis key "rules""#) && error.contains("count"), "{error}");
    announce(&list(3));
    assert_eq!(next_count(&mut changes).await, Ok(3.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_message_about_another_database_changes_nothing_and_one_that_comes_early_is_not_lost() {
    let server = Server::start();
    server.command::<()>(&format!("SET rules {}", list(1)));
    let mut changes = flow_changes(&server);
    assert_eq!(next_count(&mut changes).await, Ok(1.0));

    let other = Redis::open(&format!("{}/1", server.url())).unwrap().rules("rules", "changes").kind(RuleKind::Flow);
    other.writable().save(&only(FlowRule::qps("orders", 9)), None).await.unwrap();
    assert!(timeout(Duration::from_millis(300), changes.next()).await.is_err());
    server.command::<()>(&format!("SET rules {}", list(2)));
    assert_eq!(next_count(&mut changes).await, Ok(2.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_change_that_was_missed_is_read_after_a_reconnect() {
    let server = Server::start();
    server.command::<()>(&format!("SET rules {}", list(1)));
    let mut changes = flow_changes(&server);
    assert_eq!(next_count(&mut changes).await, Ok(1.0));
    server.command::<()>(&format!("SET rules {}", list(2)));
    server.command::<()>("CLIENT KILL TYPE pubsub");
    assert_eq!(next_count(&mut changes).await, Ok(2.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_silent_or_emptied_redis_is_an_error_and_never_an_empty_rule_set() {
    let mut server = Server::start();
    server.command::<()>(&format!("SET rules {}", list(1)));
    let mut changes = flow_changes(&server);
    assert_eq!(next_count(&mut changes).await, Ok(1.0));
    server.pause();
    assert!(next_count(&mut changes).await.unwrap_err().contains("cannot reach Redis"));
    server.restart();
    assert!(next_count(&mut changes).await.unwrap_err().contains("missing or empty"));
    server.command::<()>(&format!("SET rules {}", list(2)));
    server.command::<()>(&format!("PUBLISH changes {}", list(2)));
    assert_eq!(next_count(&mut changes).await, Ok(2.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_value_past_the_size_cap_is_refused() {
    let server = Server::start();
    server.command::<()>(&format!("SETRANGE rules {} x", MAX_BYTES + 10));
    let error = next_count(&mut flow_changes(&server)).await.unwrap_err();
    assert!(error.contains("MiB"), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_save_stores_its_own_kind_as_a_bare_list_and_never_an_invalid_rule() {
    let server = Server::start();
    let sink = open(&server).rules("rules", "changes").kind(RuleKind::Flow).writable();
    sink.save(&only(hourly(7)).with(hourly_per_user(KeyedLimit::qps(1))), None).await.unwrap();
    assert!(sink.save(&only(FlowRule::qps("orders", -1)), None).await.is_err());
    let stored: String = server.command("GET rules");
    assert!(stored.starts_with('['), "{stored}");
    assert_eq!(Rules::from_json_kind(RuleKind::Flow, &stored).unwrap(), only(hourly(7)));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_save_keeps_content_that_it_did_not_expect() {
    let server = Server::start();
    let sink = open(&server).rules("rules", "changes").kind(RuleKind::Flow).writable();
    let (loaded, edited) = (only(FlowRule::qps("orders", 1)), only(FlowRule::qps("orders", 9)));
    sink.save(&edited, Some(&loaded)).await.expect("a missing key has nothing to lose");
    for theirs in [&*list(2), r#"[{"resource":"orders"}]"#] {
        server.command::<()>(&format!("SET rules {theirs}"));
        assert!(matches!(sink.save(&edited, Some(&loaded)).await, Err(SaveError::Conflict(_))));
        assert_eq!(server.command::<String>("GET rules"), theirs);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn of_racing_saves_from_one_version_exactly_one_wins() {
    let server = Server::start();
    server.command::<()>(&format!("SET rules {}", list(0)));
    let key = open(&server).rules("rules", "changes").kind(RuleKind::Flow);
    let limit = |count: u32| only(FlowRule::qps("orders", count));
    let save = async |count| key.writable().save(&limit(count), Some(&limit(0))).await.map(|()| count);
    let (won, lost): (Vec<_>, Vec<_>) = join_all((1..=8).map(save)).await.into_iter().partition(Result::is_ok);
    let [Ok(winner)] = won[..] else { panic!("{won:?}") };
    assert!(lost.iter().all(|result| matches!(result, Err(SaveError::Conflict(_)))), "{lost:?}");
    assert_eq!(next_count(&mut flow_changes(&server)).await, Ok(winner.into()));
}

#[test]
#[ignore = "needs redis-server"]
fn the_subscription_ends_with_its_sentinel() {
    let (server, runtime, sentinel) = (Server::start(), Runtime::new().unwrap(), Sentinel::new());
    server.command::<()>("SET rules {}");
    runtime.block_on(open(&server).rules("rules", "changes").watch(&sentinel)).unwrap();
    let subscribers = || server.command::<(String, u32)>("PUBSUB NUMSUB changes").1;
    assert_eq!(subscribers(), 1);
    drop(sentinel);
    eventually("nobody listens", || subscribers() == 0);
}

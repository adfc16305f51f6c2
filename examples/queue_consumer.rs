//! An adapter of your own, on the public API alone: it guards the consumer of a message queue.
//!
//! Each topic is a resource, and the tenant that sent a message is its origin. A refused message goes back to the queue
//! for as long as the rule says, or is dropped if time will not help.

use std::{collections::VecDeque, error::Error, time::Duration};

use tower_sentinel::{
    Blocked, Outcome, Rules, Sentinel,
    adapter::outcome_of_error,
    rules::{AuthorityRule, FlowRule},
    sentinel_resource,
};

type BoxError = Box<dyn Error + Send + Sync>;

struct Message {
    topic: &'static str,
    tenant: &'static str,
}

/// What the queue is told to do with a message.
#[derive(Debug, PartialEq)]
enum Reply {
    Done,
    Redeliver(Duration),
    Discard,
}

/// The whole adapter.
async fn consume(sentinel: &Sentinel, message: &Message, work: impl Future<Output = Result<(), BoxError>>) -> Reply {
    // The sender chose the topic, so its name must not be able to crowd out the application's own resources.
    let call = sentinel.call_untrusted(message.topic).origin(message.tenant).own_entrance().inbound();
    let entry = match call.enter().await {
        Ok(entry) => entry,
        Err(blocked) => return blocked.retry_after().map_or(Reply::Discard, Reply::Redeliver),
    };
    // The work runs in the call's context, and its result goes to the breakers. Dropping this cancels the call.
    let outcome = |result: &Result<(), BoxError>| match result {
        Ok(()) => Outcome::Success,
        Err(error) => outcome_of_error(&**error),
    };
    entry.guard(work, outcome).await.map_or(Reply::Redeliver(Duration::from_secs(1)), |()| Reply::Done)
}

/// It has the message's tenant as its origin, with nothing passed to it.
#[sentinel_resource(name = "smtp")]
async fn send_mail() -> Result<(), Blocked> {
    Ok(())
}

fn rules() -> Rules {
    Rules::new()
        .with(FlowRule::qps("mail", 2).per_origin())
        .with(AuthorityRule::deny("mail", ["spammer"]))
        .with(FlowRule::qps("smtp", 1).origin("trial"))
}

const TENANTS: [&str; 6] = ["acme", "acme", "acme", "spammer", "trial", "trial"];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let sentinel = Sentinel::new();
    sentinel.load_rules(rules())?;

    let mut queue = VecDeque::from(TENANTS.map(|tenant| Message { topic: "mail", tenant }));
    while let Some(message) = queue.pop_front() {
        let reply = consume(&sentinel, &message, async { Ok(send_mail().await?) }).await;
        println!("mail for {}: {reply:?}", message.tenant);
        if let Reply::Redeliver(delay) = reply {
            // A real queue would keep the message back, and deliver others meanwhile.
            tokio::time::sleep(delay).await;
            queue.push_back(message);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_message_meets_its_tenants_rules_and_a_nested_refusal_is_no_failure() {
    use Reply::{Discard, Done, Redeliver};

    let sentinel = Sentinel::builder().clock(tower_sentinel::Clock::tokio()).build();
    sentinel.load_rules(rules()).unwrap();
    let (mut replies, second) = (Vec::new(), Duration::from_secs(1));
    for tenant in TENANTS {
        replies.push(consume(&sentinel, &Message { topic: "mail", tenant }, async { Ok(send_mail().await?) }).await);
    }
    assert_eq!(replies, [Done, Done, Redeliver(second), Discard, Done, Redeliver(second)]);
    let total = sentinel.inbound_stats().total;
    assert_eq!((total.completed, total.blocked, total.cancelled, total.errors), (3, 2, 1, 0));
}

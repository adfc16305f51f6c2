use std::{error::Error, time::Duration};

use tower_sentinel::{Blocked, Rules, rules::DegradeRule, sentinel_resource};

use crate::{Fault, Ticket, World};

async fn cached(key: String, ticket: u32, error: Fault) -> Result<String, Fault> {
    tokio::task::yield_now().await;
    Ok(format!("cached {key} {ticket} {error}"))
}

#[sentinel_resource(name = "r", fallback = cached, fallback_args(key, ticket.0))]
async fn fetch(key: String, ticket: Ticket) -> Result<String, Fault> {
    if ticket == Ticket(0) { Ok(key) } else { Err(Fault::Down) }
}

#[tokio::test]
async fn the_fallback_gets_clones_of_the_named_arguments_and_then_the_error() {
    let world = World::open();
    assert_eq!(world.run(fetch("a".into(), Ticket(0))).await.unwrap(), "a");
    assert_eq!(world.run(fetch("b".into(), Ticket(7))).await.unwrap(), "cached b 7 down");
    assert_eq!((world.total().completed, world.total().errors), (2, 1));
}

#[tokio::test]
async fn recovered_errors_open_a_breaker_whose_blocks_reach_the_fallback() {
    let breaker = DegradeRule::error_ratio("r", 1.0, Duration::from_secs(5)).min_calls(2);
    let world = World::new(Rules::new().with(breaker));
    for expected in ["cached k 1 down", "cached k 1 down", "cached k 1 busy"] {
        assert_eq!(world.run(fetch("k".into(), Ticket(1))).await.unwrap(), expected);
    }
}

#[test]
fn a_block_handler_takes_blocks_so_the_error_need_not_hold_one() {
    #[sentinel_resource(name = "r", block_handler = |_, _| Ok(-1), fallback = |error| Ok(error.len() as i32))]
    fn parse(Ticket(number): Ticket) -> Result<i32, String> {
        Err(number.to_string())
    }

    let world = World::allowing(1);
    assert_eq!(world.sync(|| parse(Ticket(123))), Ok(3));
    assert_eq!(world.sync(|| parse(Ticket(123))), Ok(-1));
}

#[tokio::test]
async fn the_fallback_runs_after_the_call_has_ended_and_its_error_is_returned() {
    struct Service(World);
    impl Service {
        #[sentinel_resource(name = "r", sentinel = self.0.sentinel, fallback = Self::recover, fallback_args(self))]
        async fn call(&self) -> Result<(), Fault> {
            assert_eq!(self.0.in_flight(), 1);
            Err(Fault::Down)
        }

        fn recover(&self, _: Fault) -> Result<(), Fault> {
            assert_eq!(self.0.in_flight(), 0);
            Err(Fault::Missing)
        }
    }

    assert!(matches!(Service(World::open()).call().await, Err(Fault::Missing)));
}

#[tokio::test]
async fn an_error_that_is_not_send_leaves_the_future_send() {
    fn recover(error: Box<dyn Error>) -> Result<bool, Box<dyn Error>> {
        Ok(error.is::<Blocked>())
    }
    #[sentinel_resource(name = "r", fallback = recover)]
    async fn call() -> Result<bool, Box<dyn Error>> {
        tokio::task::yield_now().await;
        Err("down".into())
    }

    let world = World::allowing(1);
    assert!(!world.run(call()).await.unwrap());
    assert!(world.run(call()).await.unwrap());
}

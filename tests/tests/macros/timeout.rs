use std::{future::pending, time::Duration};

use futures::poll;
use tower_sentinel::{Rules, rules::FlowRule, sentinel_resource};

use crate::{Fault, World};

const LIMIT: Duration = Duration::from_secs(2);

/// Runs `call`, which must still be running just before the limit, until the limit.
async fn run_out<F: Future + Send>(world: &World, call: F) -> F::Output {
    let mut call = Box::pin(world.run(call));
    for step in [LIMIT - Duration::from_millis(1), Duration::from_millis(1)] {
        assert!(poll!(&mut call).is_pending());
        world.clock.advance(step);
    }
    call.await
}

#[sentinel_resource(name = "r", timeout = limit)]
async fn wait(limit: Duration, hang: bool) -> Result<(), Fault> {
    if hang { pending().await } else { Ok(()) }
}

#[tokio::test]
async fn a_call_that_runs_too_long_fails_with_timed_out() {
    let world = World::open();
    assert!(world.run(wait(LIMIT, false)).await.is_ok());
    assert!(matches!(run_out(&world, wait(LIMIT, true)).await, Err(Fault::Slow(slow)) if slow.limit() == LIMIT));
    assert_eq!((world.total().errors, world.total().cancelled, world.in_flight()), (1, 0, 0));
}

#[tokio::test]
async fn a_timeout_counts_and_reaches_the_fallback_whatever_is_failure_says() {
    #[sentinel_resource(name = "r", timeout = LIMIT, is_failure = |_| false, fallback = |error| Ok(error.to_string()))]
    async fn hang() -> Result<String, Fault> {
        pending().await
    }

    let world = World::open();
    assert_eq!(run_out(&world, hang()).await.unwrap(), "slow");
    assert_eq!(world.total().errors, 1);
}

#[tokio::test]
async fn the_wait_in_a_queue_is_not_part_of_the_timeout() {
    let world = World::new(Rules::new().with(FlowRule::qps("r", 1).pace(LIMIT)));
    world.run(wait(LIMIT, false)).await.unwrap();
    let mut queued = Box::pin(world.run(wait(LIMIT, true)));
    assert!(poll!(&mut queued).is_pending());
    world.clock.advance(Duration::from_secs(1));
    assert!(matches!(run_out(&world, queued).await, Err(Fault::Slow(_))));
}

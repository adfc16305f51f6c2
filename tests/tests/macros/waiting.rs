//! Calls that a rule would queue, and the option `blocking`.

use std::{thread, time::Duration};

use futures::poll;
use tower_sentinel::{Blocked, ManualClock, Rules, rules::FlowRule, sentinel_resource};

use crate::World;

const TURN: Duration = Duration::from_millis(100);

fn paced() -> World {
    World::new(Rules::new().with(FlowRule::qps("r", 10).pace(Duration::from_secs(1))))
}

#[tokio::test]
async fn an_async_function_waits_its_turn() {
    #[sentinel_resource(name = "r")]
    async fn call() -> Result<(), Blocked> {
        Ok(())
    }

    let world = paced();
    world.run(call()).await.unwrap();
    let mut second = Box::pin(world.run(call()));
    assert!(poll!(&mut second).is_pending());
    world.clock.advance(TURN);
    second.await.unwrap();
}

#[test]
fn a_sync_function_is_refused_where_it_would_have_to_wait() {
    #[sentinel_resource(name = "r")]
    fn call() -> Result<(), Blocked> {
        Ok(())
    }

    let world = paced();
    assert_eq!([(); 2].map(|()| world.sync(call).is_ok()), [true, false]);
}

#[test]
fn a_blocking_function_waits_its_turn() {
    #[sentinel_resource(name = "r", blocking)]
    fn started(clock: &ManualClock) -> Result<Duration, Blocked> {
        Ok(clock.now())
    }

    let world = paced();
    let call = || world.sync(|| started(&world.clock)).unwrap();
    let first = call();
    let second = thread::scope(|scope| {
        let second = scope.spawn(call);
        while !second.is_finished() {
            world.clock.advance(Duration::from_micros(10));
            thread::yield_now();
        }
        second.join().unwrap()
    });
    assert!(second - first >= TURN);
}

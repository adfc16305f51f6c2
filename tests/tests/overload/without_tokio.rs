//! Calls that enter directly, with no tokio runtime around them.

use std::{collections::VecDeque, time::Duration};

use futures::{executor::block_on, future::join_all};
use tower_sentinel::{Admission, BlockKind, Outcome};

use crate::{ADAPTIVE, SHADOW, sentinel_with};

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn another_executor_sheds_a_standing_queue() {
    let (sentinel, clock) = sentinel_with(ADAPTIVE);
    let work = async || sentinel.call("job").inbound().enter().await.map(|_entry| clock.advance(10 * MILLISECOND));
    let served = block_on(join_all((0..200).map(|_| work()))).iter().flatten().count();
    assert!((30..100).contains(&served), "{served}");
}

#[test]
fn calls_that_fail_one_at_a_time_are_not_refused() {
    for rules in [ADAPTIVE, SHADOW] {
        let (sentinel, clock) = sentinel_with(rules);
        for _ in 0..200 {
            let mut entry = sentinel.call("job").inbound().enter_blocking().unwrap();
            clock.advance(100 * MILLISECOND);
            entry.set_outcome(Outcome::Cancelled);
        }
        assert_eq!(sentinel.resource("job").snapshot().would_block(BlockKind::System), 0);
    }
}

#[test]
fn a_waiter_that_left_during_a_hang_does_not_keep_out_calls_that_cannot_wait() {
    let (sentinel, clock) = sentinel_with(ADAPTIVE);
    let job = || sentinel.call("job").inbound();
    let mut running = VecDeque::new();
    for millisecond in 0..5000 {
        running.extend(job().try_enter());
        clock.advance(MILLISECOND);
        if millisecond % 2 == 1 {
            running.pop_front();
        }
    }
    // From here on, none of these calls ends.
    running.extend((0..50).flat_map(|_| job().try_enter()));
    let Admission::Waiting(waiter) = job().admit() else { panic!("a slot was free") };
    assert!(futures::FutureExt::now_or_never(waiter).is_none());

    let admitted = (0..500).map(|_| {
        clock.advance(10 * MILLISECOND);
        job().try_enter().is_ok()
    });
    assert!(admitted.collect::<Vec<_>>()[400..].iter().all(|admitted| *admitted));
}

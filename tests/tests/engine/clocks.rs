//! The real clock, and tokio's.

use std::time::{Duration, Instant};

use tower_sentinel::{Clock, Sentinel, rules::FlowRule};

use crate::rig::*;

fn on(clock: Clock, rule: FlowRule) -> Sentinel {
    let sentinel = Sentinel::builder().clock(clock).build();
    sentinel.load_rules(rules![rule]).unwrap();
    sentinel
}

/// `Instant` is the kernel's monotonic clock, which a time stamp counter that starts again from zero does not move.
#[test]
fn the_real_clock_is_the_kernels() {
    let clock = Clock::real();
    let read = || (Instant::now(), clock.now(), Instant::now());
    let (before_first, first, after_first) = read();
    for _ in 0..100_000 {
        let (before, now, after) = read();
        assert!((before - after_first..=after - before_first).contains(&(now - first)));
    }
}

#[tokio::test]
async fn a_retry_after_the_time_that_a_refusal_gives_passes_on_the_real_clock() {
    let sentinel = on(Clock::real(), FlowRule::qps("r", 1).per(ms(90)));
    for _ in 0..10 {
        let blocked = std::iter::repeat_with(|| sentinel.call("r").try_enter()).find_map(Result::err).unwrap();
        sentinel.clock().sleep(blocked.retry_after().unwrap() + ms(1)).await;
        assert!(sentinel.call("r").try_enter().is_ok());
    }
}

#[test]
fn counts_are_exact_while_response_times_are_sampled() {
    let resource = Sentinel::new().resource("r");
    (0..200_000).for_each(|_| drop(resource.try_enter()));
    let snapshot = resource.snapshot();
    let (total, in_histogram) = (snapshot.stats.total, snapshot.latency().buckets().map(|(_, calls)| calls).sum());
    assert_eq!((total.passed, total.completed, in_histogram), (200_000, 200_000, 200_000));
    assert!(total.total_rt() > Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn limits_waits_and_response_times_follow_tokios_paused_time() {
    let sentinel = on(Clock::tokio(), FlowRule::qps("r", 1).per(secs(60)).pace(secs(3600)));
    let start = tokio::time::Instant::now();
    for _ in 0..3 {
        let work = async {
            tokio::time::sleep(secs(2)).await;
            Ok::<_, ()>(())
        };
        sentinel.call("r").run(work).await.unwrap();
    }
    assert_eq!(start.elapsed(), secs(122));
    assert_eq!(sentinel.resource("r").stats().total.mean_rt(), Some(secs(2)));
}

#[test]
fn pacing_and_timeouts_work_on_a_runtime_with_no_timer() {
    let sentinel = on(Clock::real(), FlowRule::qps("r", 100).pace(secs(1)));
    let (runtime, start) = (tokio::runtime::Builder::new_current_thread().build().unwrap(), Instant::now());
    for _ in 0..3 {
        drop(runtime.block_on(sentinel.call("r").enter()).unwrap());
    }
    assert!(start.elapsed() >= ms(20));
    let hung = sentinel.call("other").run_with_timeout(ms(1), std::future::pending::<Result<(), ()>>());
    assert!(matches!(runtime.block_on(hung), Err(tower_sentinel::RunError::TimedOut(_))));
}

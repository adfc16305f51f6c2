//! Statistics add up while threads call, the clock moves, and others read them.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use proptest::{prelude::*, test_runner::RngSeed};
use tower_sentinel::{Counts, Entry, NodeStats, Outcome, Sentinel, rules::FlowRule};

use crate::rig::*;

const RESOURCES: u32 = 24;
const ORIGINS: u32 = 12;
const CALLS: usize = 4000;

/// Passed, blocked, completed, errors and cancelled.
type Figures = [u64; 5];

/// A call, as its caller saw it.
struct Seen {
    resource: String,
    origin: String,
    inbound: bool,
    figures: Figures,
}

fn figures(counts: Counts) -> Figures {
    [counts.passed, counts.blocked, counts.completed, counts.errors, counts.cancelled]
}

fn sum<'a>(calls: impl IntoIterator<Item = &'a Seen>) -> Figures {
    calls.into_iter().fold([0; 5], |sum, call| std::array::from_fn(|index| sum[index] + call.figures[index]))
}

/// Makes calls, and moves the clock by up to `stride` now and then. Some entries are left for another thread to end.
fn make_calls(rig: &Rig, seed: u64, stride: u64) -> (Vec<Seen>, Vec<Entry>) {
    let (mut random, mut seen, mut open) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
    let handles = Vec::from_iter((0..RESOURCES).map(|number| rig.resource(&format!("r{number}"))));
    for _ in 0..CALLS {
        let (handle, origin) = (&handles[random.usize(..handles.len())], format!("o{}", random.u32(..ORIGINS)));
        let (inbound, units) = (random.bool(), random.u32(1..=2));
        let call = if random.bool() { handle.call() } else { rig.call(handle.name()) };
        let call = call.origin(origin.as_str()).entrance(["door", "gate"][random.usize(..2)]).count(units);
        let figures = match if inbound { call.inbound() } else { call }.try_enter() {
            Ok(mut entry) => {
                let (outcome, figures) = match random.u8(..8) {
                    0 => (Outcome::Failure, [1, 0, 1, 1, 0]),
                    1 => (Outcome::Cancelled, [1, 0, 0, 0, 1]),
                    _ => (Outcome::Success, [1, 0, 1, 0, 0]),
                };
                entry.set_outcome(outcome);
                open.push(entry);
                figures
            }
            Err(_) => [0, 1, 0, 0, 0],
        };
        let figures = figures.map(|figure| figure * u64::from(units));
        seen.push(Seen { resource: handle.name().into(), origin, inbound, figures });
        if open.len() > 8 {
            drop(open.swap_remove(random.usize(..open.len())));
        }
        if random.u8(..) < 4 {
            rig.clock.advance(ms(random.u64(..=stride)));
        }
    }
    (seen, open)
}

/// Reads everything over and over. No total may fall, and no window may hold more than its total.
fn read_until(done: &AtomicBool, sentinel: &Sentinel) {
    let mut last = BTreeMap::<String, Figures>::new();
    while !done.load(Ordering::Relaxed) {
        for resource in sentinel.resources() {
            let stats = resource.stats();
            let total = figures(stats.total);
            let before = last.insert(resource.name().into(), total).unwrap_or_default();
            for part in [before, figures(stats.second), figures(stats.last_second), figures(stats.minute)] {
                assert!(part.iter().zip(total).all(|(part, total)| *part <= total), "{part:?} is not within {total:?}");
            }
            _ = (resource.origins(), resource.entrances(), resource.history());
        }
        _ = sentinel.call_tree();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases / 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    })]

    #[test]
    fn every_call_of_every_thread_is_counted_once_on_each_of_its_nodes(
        seeds in prop::collection::vec(any::<u64>(), 2..6),
        // With the shortest stride a run stays within the minute, and with the longest, nodes sit idle for minutes.
        stride in prop::sample::select(&[100_u64, 100, 1500, 40_000][..]),
    ) {
        let rig = Rig::new(rules![
            FlowRule::qps("r1.?", 60).regex(),
            FlowRule::qps("r2", 3).per_origin(),
            FlowRule::concurrency("r3", 2),
        ]);
        let (rig, done) = (&rig, AtomicBool::new(false));
        let (seen, open): (Vec<_>, Vec<_>) = thread::scope(|scope| {
            scope.spawn(|| read_until(&done, rig));
            let callers = Vec::from_iter(seeds.iter().map(|&seed| scope.spawn(move || make_calls(rig, seed, stride))));
            let results = Vec::from_iter(callers.into_iter().map(|caller| caller.join()));
            done.store(true, Ordering::Relaxed);
            results.into_iter().map(Result::unwrap).unzip()
        });
        assert_eq!(rig.call_tree().stats.in_flight, open.iter().flatten().count() as u64);
        drop(open);

        let (seen, within_minute) = (seen.iter().flatten(), rig.clock.now() < tower_sentinel::ManualClock::START + secs(60));
        let assert_counts = |node: NodeStats, expected: Figures| {
            assert_eq!((figures(node.total), node.in_flight), (expected, 0));
            assert!(!within_minute || figures(node.minute) == expected, "{node:?}");
        };
        assert_counts(rig.call_tree().stats, sum(seen.clone()));
        assert_counts(rig.inbound_stats(), sum(seen.clone().filter(|call| call.inbound)));
        for resource in rig.resources() {
            let calls = Vec::from_iter(seen.clone().filter(|call| call.resource == resource.name()));
            let (snapshot, expected) = (resource.snapshot(), sum(calls.iter().copied()));
            assert_counts(snapshot.stats, expected);
            assert_counts(resource.entrances().into_values().sum(), expected);
            assert_counts(resource.origins().into_values().sum(), expected);
            for (origin, node) in resource.origins() {
                assert_counts(node, sum(calls.iter().copied().filter(|call| call.origin == origin)));
            }
            assert_eq!(snapshot.latency().buckets().map(|(_, count)| count).sum::<u64>(), expected[2]);
            assert_eq!(resource.history().iter().map(|(_, counts)| counts.passed).sum::<u64>(), snapshot.stats.minute.passed);
        }
    }
}

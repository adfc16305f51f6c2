//! Outlier ejection.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::Arc,
    task::{Context, Wake, Waker},
};

use futures::FutureExt;
use tower_sentinel::{
    BreakerState, Entry, Outcome,
    outlier::{Ejection, Endpoint, Endpoints},
    rules::DegradeRule,
};

use crate::rig::*;

struct Pool {
    rig: Rig,
    endpoints: Endpoints,
    hosts: Vec<Endpoint>,
}

impl Pool {
    /// Hosts that are named 0, 1, 2 and so on.
    fn new(hosts: usize) -> Self {
        Self::with(hosts, Ejection::default())
    }

    fn with(hosts: usize, ejection: Ejection) -> Self {
        let rig = Rig::new(rules![]);
        let endpoints = Endpoints::with(&rig.resource("r"), ejection);
        Self { hosts: (0..hosts).map(|host| endpoints.add(&host.to_string())).collect(), rig, endpoints }
    }

    /// Makes calls that fail on the `bad` hosts, and counts those of each host.
    fn spread(&self, calls: usize, bad: &[usize]) -> BTreeMap<usize, usize> {
        let mut counts = BTreeMap::new();
        for _ in 0..calls {
            let mut entry = self.rig.enter("r");
            let host = self.endpoints.choose(&mut entry).unwrap().parse().unwrap();
            entry.set_outcome(if bad.contains(&host) { Outcome::Failure } else { Outcome::Success });
            *counts.entry(host).or_default() += 1;
        }
        counts
    }

    fn call(&self, host: usize) -> Entry {
        let mut entry = self.rig.enter("r");
        self.hosts[host].serve(&mut entry);
        entry
    }

    fn eject(&self, host: usize) {
        (0..5).for_each(|_| self.call(host).fail());
    }

    fn ejected(&self) -> Vec<usize> {
        let ejected = self.rig.resource("r").endpoints().into_iter().filter(|status| status.is_ejected);
        ejected.map(|status| status.name.parse().unwrap()).collect()
    }

    fn next_probe(&self, host: usize) -> u64 {
        self.rig.resource("r").endpoints()[host].next_probe.as_secs()
    }
}

#[test]
fn a_bad_host_is_ejected_by_five_failures_from_a_pool_of_any_size() {
    for hosts in [2, 3, 9, 100] {
        let pool = Pool::new(hosts);
        let counts = pool.spread(200 * hosts, &[1]);
        assert_eq!((counts[&1], pool.ejected()), (5, vec![1]));
        assert!(counts.iter().all(|(host, calls)| *host == 1 || *calls > 100), "{counts:?}");
    }
}

#[test]
fn a_host_that_fails_most_calls_is_ejected_and_one_that_fails_a_few_is_not() {
    for (of_five, ejected) in [(3, vec![0]), (2, vec![])] {
        let pool = Pool::new(3);
        (0..100)
            .for_each(|n| pool.call(0).set_outcome(if n % 5 < of_five { Outcome::Failure } else { Outcome::Success }));
        assert_eq!(pool.ejected(), ejected);
    }
}

#[test]
fn repeated_ejections_last_longer_up_to_a_cap_and_time_in_service_shortens_them() {
    let pool = Pool::with(3, Ejection::default().duration(secs(10), secs(35)));
    pool.eject(0);
    for expected in [10, 20, 30, 35, 35] {
        assert_eq!((pool.next_probe(0), pool.spread(200, &[0]).get(&0)), (expected, None));
        pool.rig.clock.advance(secs(expected));
        assert_eq!(pool.spread(200, &[0])[&0], 1);
    }
    pool.rig.clock.advance(secs(35));
    assert!(pool.spread(3000, &[])[&0] > 800);
    pool.rig.clock.advance(secs(30));
    pool.eject(0);
    assert_eq!((pool.next_probe(0), pool.rig.resource("r").endpoints()[0].ejections), (20, 7));
}

#[test]
fn when_all_are_bad_all_are_used_and_all_come_back_together() {
    for hosts in [1, 3] {
        let (pool, all) = (Pool::new(hosts), Vec::from_iter(0..hosts));
        assert!(pool.spread(900, &all).values().all(|calls| *calls > 200));
        assert_eq!(pool.ejected(), all);
        assert!(pool.spread(900, &[]).values().all(|calls| *calls > 200));
        assert_eq!(pool.ejected(), [0; 0]);
    }
}

#[test]
fn a_dropped_call_counts_against_a_host_only_if_it_waited_far_longer_than_usual_while_only_others_answered() {
    for (waited, answering, ejected) in
        [(50, Some(1), vec![]), (51, Some(1), vec![0]), (51, Some(0), vec![]), (51, None, vec![])]
    {
        let pool = Pool::new(3);
        let answer = |host| {
            let _entry = pool.call(host);
            pool.rig.clock.advance(ms(10));
        };
        answer(1);
        let calls = [(); 5].map(|()| pool.call(0));
        pool.rig.clock.advance(ms(waited - 10));
        answering.map_or_else(|| pool.rig.clock.advance(ms(10)), answer);
        calls.into_iter().for_each(|mut entry| entry.set_outcome(Outcome::Cancelled));
        assert_eq!(pool.ejected(), ejected);
    }
}

#[test]
fn a_breaker_on_the_service_passes_over_one_dead_host_and_opens_when_all_are() {
    let pool = Pool::new(3);
    pool.rig.load(rules![DegradeRule::error_ratio("r", 0.5, secs(10))]);
    [(); 30].map(|()| pool.call(0)).into_iter().for_each(|mut entry| entry.fail());
    assert_eq!((pool.ejected(), pool.rig.states("r")), (vec![0], vec![BreakerState::Closed]));
    [1, 2].into_iter().for_each(|host| pool.eject(host));
    assert_eq!(pool.rig.states("r"), [BreakerState::Open]);
}

#[test]
fn after_a_brownout_of_all_no_host_stays_out_for_long() {
    let (pool, mut random) = (Pool::new(3), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        pool.spread(1, if random.u8(..10) < 7 { &[0, 1, 2] } else { &[] });
    }
    pool.spread(100, &[]);
    assert!((0..3).all(|host| pool.next_probe(host) <= 10));
}

#[test]
fn a_slow_host_is_ejected_if_asked() {
    let pool = Pool::with(2, Ejection::default().slower_than(ms(100)).consecutive_failures(2));
    let calls = [(); 2].map(|()| pool.call(1));
    pool.rig.clock.advance(ms(101));
    drop(calls);
    assert_eq!(pool.ejected(), [1]);
}

#[test]
fn the_less_busy_host_is_chosen() {
    let pool = Pool::new(2);
    let _hung = pool.call(0);
    assert_eq!(pool.spread(100, &[]), [(1, 100)].into());
}

#[test]
fn a_host_keeps_its_state_while_it_has_a_handle_and_leaves_with_the_last() {
    let mut pool = Pool::new(3);
    pool.eject(2);
    pool.hosts[2] = pool.endpoints.add("2");
    assert_eq!(pool.ejected(), [2]);
    let running = pool.call(0);
    pool.hosts.drain(..2);
    assert_eq!(pool.spread(10, &[2]), [(2, 10)].into());
    pool.hosts.clear();
    drop(running);
    assert_eq!((pool.endpoints.choose(&mut pool.rig.enter("r")), pool.rig.resource("r").endpoints()), (None, vec![]));
}

#[test]
fn a_host_that_asks_for_a_pause_is_left_alone_and_the_resource_is_paused_only_while_all_are() {
    let pool = Pool::new(2);
    let mut entry = pool.call(0);
    entry.complete(Outcome::Success);
    entry.pause_resource(secs(60));
    assert_eq!((pool.next_probe(0), pool.spread(20, &[1])), (60, [(1, 20)].into()));
    pool.call(1).pause_resource(secs(2));
    assert_eq!(refusal(pool.rig.call("r")).retry_after(), Some(secs(2)));
    pool.rig.at(2000);
    assert_eq!((pool.spread(20, &[]), pool.ejected()), ([(1, 20)].into(), vec![0]));
    drop(entry);
    pool.rig.at(60_000);
    assert!(pool.spread(100, &[])[&0] > 20);
}

impl Wake for Journal {
    fn wake(self: Arc<Self>) {
        self.write("woken".into());
    }
}

#[test]
fn an_ejected_endpoint_wakes_its_balancer_whenever_it_becomes_ready() {
    let causes: [fn(&mut Pool); 4] = [
        |pool| pool.rig.clock.advance(secs(10)),
        |pool| pool.eject(1),
        |pool| drop(pool.hosts.pop()),
        |pool| pool.rig.set_enabled(false),
    ];
    for cause in causes {
        let (mut pool, journal) = (Pool::new(2), Journal::default());
        pool.eject(0);
        let (mut endpoint, waker) = (pool.hosts[0].clone(), Waker::from(Arc::new(journal.clone())));
        assert!(endpoint.poll_ready(&mut Context::from_waker(&waker)).is_pending());
        cause(&mut pool);
        assert_eq!((journal.take().len(), poll_fn(|cx| endpoint.poll_ready(cx)).now_or_never()), (1, Some(())));
    }
}

#[test]
fn an_endpoint_takes_one_probe_at_a_time_and_a_healthy_head_brings_it_back() {
    let pool = Pool::new(2);
    let is_ready = || poll_fn(|cx| pool.hosts[0].clone().poll_ready(cx)).now_or_never().is_some();
    pool.eject(0);
    pool.rig.at(10_000);
    pool.call(0).set_outcome(Outcome::Cancelled);
    assert_eq!((is_ready(), pool.rig.resource("r").endpoints()[0].ejections), (true, 1));
    let mut probe = pool.call(0);
    assert!(!is_ready());
    probe.stop_clock();
    assert_eq!((is_ready(), pool.ejected()), (true, vec![]));
}

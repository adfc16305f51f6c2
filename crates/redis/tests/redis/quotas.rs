//! Tiers, settling, periods, queues and resets. Each test runs in one process, and on Redis.

use std::time::SystemTime;

use futures::{FutureExt, StreamExt, executor::block_on, stream::FuturesUnordered};
use tower_sentinel_core::{
    Call, ManualClock,
    rules::{Counts, Period},
};

use crate::*;

/// Two handles on the same limits: one `Sentinel` twice, or two replicas.
struct Store {
    fleet: [Sentinel; 2],
    clock: ManualClock,
    server: Option<Server>,
}

impl Store {
    fn new(is_shared: bool, rules: impl IntoIterator<Item = FlowRule>) -> Self {
        let (clock, rules) = (ManualClock::new(), rules.into_iter());
        if is_shared {
            let server = Server::on(server::free_port(), "", true);
            let rules = rules.map(|rule| Rule::from(rule.cluster(ClusterConfig::total()))).collect();
            return Self { fleet: fleet(&server, &rules), clock, server: Some(server) };
        }
        let sentinel = Sentinel::builder().clock(clock.clone()).build();
        sentinel.load_rules(rules.map(Rule::from).collect()).unwrap();
        Self { fleet: [sentinel.clone(), sentinel], clock, server: None }
    }

    fn load<const N: usize>(&self, rules: [FlowRule; N]) {
        let rules = rules.map(|rule| if self.server.is_some() { rule.cluster(ClusterConfig::total()) } else { rule });
        let rules: Rules = rules.into_iter().map(Rule::from).collect();
        self.fleet.iter().for_each(|sentinel| sentinel.load_rules(rules.clone()).unwrap());
    }

    fn call(&self, replica: usize) -> Call<'static> {
        self.fleet[replica].call("api").origin("acme")
    }

    fn passes(&self, tier: &str, calls: usize) -> usize {
        (0..calls).filter(|call| self.call(call % 2).tier(tier).enter_blocking().is_ok()).count()
    }

    fn used(&self, replica: usize) -> Vec<u64> {
        block_on(self.call(replica).quotas()).unwrap().iter().map(|quota| quota.used).collect()
    }

    /// Another replica sees it once it has been reported, and any lease has gone back.
    #[track_caller]
    fn assert_used(&self, expected: &[u64]) {
        assert_eq!(self.used(0), expected);
        eventually("the other replica agrees", || self.used(1) == expected);
    }

    /// Sets the store's time, in seconds since the epoch.
    fn set_time(&self, time: u64) {
        self.clock.set(Duration::from_secs(time));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        self.server.iter().for_each(|server| server.set_clock(time as i64 - now as i64));
    }
}

fn quota(count: u32) -> FlowRule {
    FlowRule::qps("api", count).per(HOUR).per_origin()
}

macro_rules! on_both_stores {
    ($(fn $name:ident($is_shared:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($is_shared: bool) $body

            #[test]
            fn in_one_process() {
                test(false);
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn on_redis() {
                test(true);
            }
        }
    )*};
}

on_both_stores! {
    fn a_caller_keeps_one_count_across_tiers(is_shared) {
        let store = Store::new(is_shared, [quota(3).tier("pro", 10).tier("banned", 0)]);
        assert_eq!(["banned", "free", "pro", "free"].map(|tier| store.passes(tier, 5)), [0, 3, 5, 0]);
        assert_eq!(store.passes("pro", 5), 2);
        let quotas = block_on(store.call(0).tier("pro").quotas()).unwrap();
        assert_eq!((quotas[0].limit, quotas[0].remaining, quotas[0].rule().resource()), (10, 0, Some("api")));
    }

    fn a_lease_of_a_higher_tier_serves_no_lower_one(is_shared) {
        let store = Store::new(is_shared, [quota(100).tier("pro", 100_000)]);
        assert_eq!((store.passes("pro", 400), store.passes("free", 10)), (400, 0));
    }

    fn a_cost_counts_in_full_and_zero_is_a_refund(is_shared) {
        let store = Store::new(is_shared, [quota(1000), quota(50).counts(Counts::Calls)]);
        let enter = |estimate| store.call(0).count(estimate).enter_blocking();
        enter(500).unwrap().settle(0);
        store.assert_used(&[0, 1]);
        drop(enter(100).unwrap());
        let mut entry = enter(900).unwrap();
        for cost in [950, 200, 1400] {
            entry.settle(cost);
            store.assert_used(&[100 + u64::from(cost), 3]);
        }
        assert!(enter(1).unwrap_err().retry_after().unwrap() > HOUR * 9 / 10 && enter(0).is_err());
        entry.settle(0);
        assert!(enter(900).is_ok());
    }

    fn an_estimate_of_zero_and_a_call_that_cannot_wait_are_settled_too(is_shared) {
        let store = Store::new(is_shared, [quota(1000)]);
        let mut tried = store.call(0).count(300).try_enter().unwrap();
        store.assert_used(&[300]);
        tried.settle(20);
        store.call(0).count(0).enter_blocking().unwrap().settle(700);
        store.assert_used(&[720]);
    }

    fn twenty_streams_at_once_are_all_counted(is_shared) {
        let store = Store::new(is_shared, [quota(10_000)]);
        let enter = |replica: usize| store.call(replica % 2).count(100).enter_blocking();
        let mut streams = Vec::from_iter((0..20).map(|stream| enter(stream).unwrap()));
        (1..=600).for_each(|step| streams.iter_mut().for_each(|stream| stream.settle(10 * step)));
        eventually("all is counted", || store.used(0) == [120_000] && store.used(1) == [120_000]);
        assert!(enter(0).is_err() && enter(1).is_err());
    }

    fn a_reset_clears_one_caller_and_no_shared_limit(is_shared) {
        let store = Store::new(is_shared, [quota(3), FlowRule::qps("api", 50).per(HOUR)]);
        let other = || store.call(0).origin("other").enter_blocking().is_ok();
        assert_eq!((store.passes("", 6), [(); 4].map(|()| other())), (3, [true, true, true, false]));
        eventually("refused calls have cost nothing", || store.used(0) == [3, 6]);
        block_on(store.call(0).reset()).unwrap();
        assert_eq!(store.used(0), [0, 6]);
        let reset = std::time::Instant::now();
        eventually("the other replica admits it", || store.call(1).enter_blocking().is_ok());
        assert!(reset.elapsed() < Duration::from_secs(2) && !other());
    }

    fn a_refund_from_before_a_reset_frees_nothing_that_was_used_since(is_shared) {
        let store = Store::new(is_shared, [quota(90)]);
        let mut entry = store.call(0).cost(50).enter_blocking().unwrap();
        store.clock.advance(Duration::from_secs(2));
        #[expect(clippy::disallowed_methods, reason = "the charge must age, and replicas keep real time")]
        store.server.iter().for_each(|_| std::thread::sleep(Duration::from_millis(1100)));
        block_on(store.call(1).reset()).unwrap();
        drop(store.call(1).cost(30).enter_blocking().unwrap());
        entry.settle(0);
        store.assert_used(&[30]);
    }

    fn a_count_stays_with_the_strictest_rule_as_others_come_and_go(is_shared) {
        let store = Store::new(is_shared, [quota(10).tier("pro", 20)]);
        assert_eq!(store.passes("", 8), 8);
        store.load([quota(50), quota(10).tier("pro", 20)]);
        assert_eq!(store.passes("", 1), 1);
        store.load([quota(10).tier("pro", 20)]);
        assert_eq!(store.passes("", 5), 1);
        assert!(store.call(0).cost(0).enter_blocking().is_err());
    }

    fn a_period_starts_afresh_by_the_calendar(is_shared) {
        const MARCH_2028: u64 = 1_835_481_600;
        for (period, start) in [(Period::Day, MARCH_2028 - 86_400), (Period::Month, MARCH_2028 - 29 * 86_400)] {
            let store = Store::new(is_shared, [FlowRule::qps("api", 4).period(period).per_origin()]);
            store.set_time(start - 600);
            assert_eq!(store.passes("", 2), 2);
            store.set_time(start + 5);
            store.assert_used(&[0]);
            assert_eq!(store.passes("", 3), 3);
            store.set_time(MARCH_2028 - 600);
            store.assert_used(&[3]);
            assert_eq!(store.passes("", 3), 1);
            let retry = store.call(0).enter_blocking().unwrap_err().retry_after().unwrap();
            assert!((590..=601).contains(&retry.as_secs()), "{retry:?}");
            store.set_time(MARCH_2028);
            store.assert_used(&[0]);
        }
    }

    fn a_refusal_lasts_until_every_limit_has_room(is_shared) {
        let [minute, hour] = [quota(2).per(HOUR / 60), quota(2)];
        for rules in [[minute.clone(), hour.clone()], [hour, minute]] {
            let store = Store::new(is_shared, rules);
            assert!((0..2).all(|_| store.call(0).enter_blocking().is_ok()));
            for replica in [1, 0] {
                let blocked = store.call(replica).enter_blocking().unwrap_err();
                assert!(blocked.retry_after().unwrap() > HOUR * 9 / 10, "{blocked:?}");
                assert_eq!(blocked.quota().map(|quota| (quota.remaining, Some(quota.reset))), Some((0, blocked.retry_after())));
            }
        }
    }

    fn a_queue_serves_each_caller_in_order_of_arrival(is_shared) {
        let store = Store::new(is_shared, [FlowRule::concurrency("api", 1).per_origin().queue(PATIENT)]);
        let first = store.call(0).cost(500).enter_blocking().unwrap();
        let mut queued = FuturesUnordered::from_iter((0..5).map(|number| {
            let tower_sentinel_core::Admission::Waiting(call) = store.call(0).admit() else { panic!("it should wait") };
            call.map(move |entry| (number, entry.unwrap()))
        }));
        eventually("all are in line", || {
            assert!(queued.next().now_or_never().is_none());
            store.used(0) == [1] && queued.next().now_or_never().is_none()
        });
        assert!(store.call(0).origin("other").enter_blocking().is_ok());
        drop(first);
        assert!(store.call(0).try_enter().is_err(), "a new call went before those that wait");
        assert_eq!(block_on(queued.map(|(number, _)| number).collect::<Vec<_>>()), [0, 1, 2, 3, 4]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_a_quota_is_an_error_and_a_reset_is_not_undone_by_reconnecting() {
    let mut store = Store::new(true, [quota(60)]);
    assert_eq!(store.passes("", 40), 40);
    block_on(store.call(0).reset()).unwrap();
    store.server.iter().for_each(|server| server.command::<()>("CLIENT KILL TYPE normal"));
    eventually("both have noticed", || store.fleet.iter().all(|sentinel| sentinel.cluster_status().outages > 0));
    await_connected(&store.fleet);
    assert_eq!(store.used(1), [0]);

    store.server = None;
    assert!(block_on(store.call(0).quotas()).is_err() && block_on(store.call(0).reset()).is_err());
}

#[test]
#[ignore = "needs redis-server"]
fn lost_counts_are_put_back_by_whichever_replica_knows_most_and_refunds_are_not() {
    let store = Store::new(true, [quota(90)]);
    let server = store.server.as_ref().unwrap();
    let mut entry = store.call(0).count(50).enter_blocking().unwrap();
    assert_eq!(store.used(1), [50]);
    entry.settle(10);
    assert_eq!(store.used(0), [10]);
    server.command::<()>("CLIENT KILL TYPE normal");
    eventually("both have noticed", || store.fleet.iter().all(|sentinel| sentinel.cluster_status().outages > 0));
    await_connected(&store.fleet);
    assert_eq!(store.used(1), [10]);

    drop(store.call(0).count(70).enter_blocking().unwrap());
    server.command::<()>("FLUSHALL");
    assert_eq!([store.used(1), store.used(0), store.used(1)], [[10], [80], [80]]);
}

//! Breakers under calls that are long, rare or never end.

use std::{collections::BTreeMap, time::Duration};

use tower_sentinel::{
    BreakerState::{Closed, HalfOpen, Open},
    Entry, ManualClock, Outcome, Sentinel,
    rules::{DegradeRule, FlowRule},
};

use crate::rig::*;

fn errors() -> DegradeRule {
    DegradeRule::error_ratio("r", 0.5, secs(5))
}

fn slow_calls() -> DegradeRule {
    DegradeRule::slow_ratio("r", secs(2), 0.5, secs(5))
}

fn opened(rule: DegradeRule) -> Rig {
    let rig = Rig::new(rules![rule]);
    (0..5).for_each(|_| rig.fail("r"));
    assert_eq!(rig.states("r"), [Open]);
    rig
}

#[test]
fn healthy_calls_of_12_seconds_close_a_breaker_when_the_first_probe_ends() {
    let rig = opened(errors());
    let probe = rig.at(5000).enter("r");
    let _others: Vec<_> = (6..=17).flat_map(|second| hold(1, || rig.at(second * 1000).call("r"))).collect();
    assert_eq!(rig.states("r"), [HalfOpen]);
    drop(probe);
    assert_eq!(rig.passes("r", 10), 10);
}

#[test]
fn calls_that_hang_are_slow_a_second_past_the_threshold() {
    let (rig, journal) = Rig::heard(rules![slow_calls()]);
    let _hung = hold(5, || rig.call("r"));
    let _last = rig.at(2999).enter("r");
    assert_eq!(refusal(rig.at(3000).call("r")).retry_after(), Some(secs(5)));
    assert_eq!(journal.take_breaker_changes(), ["r: closed -> open"]);
}

#[test]
fn calls_that_hang_on_many_threads_all_count() {
    let rig = Rig::new(rules![slow_calls().min_calls(4000)]);
    let _hung = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| hold(1000, || rig.call("r")))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(rig.at(3000).passes("r", 1), 0);
}

#[test]
fn a_call_that_was_counted_while_it_ran_is_not_counted_at_its_end() {
    let rig = Rig::new(rules![slow_calls().min_calls(4).per(secs(60))]);
    let hung = hold(2, || rig.call("r"));
    let _next = rig.at(3000).enter("r");
    drop(hung);
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn a_probe_that_hangs_opens_a_slow_call_breaker_again() {
    let rig = Rig::new(rules![slow_calls().min_calls(1)]);
    let _hung = rig.enter("r");
    assert_eq!(rig.at(3000).passes("r", 1), 0);
    let _probe = rig.at(8000).enter("r");
    assert_eq!(refusal(rig.at(11_000).call("r")).retry_after(), Some(secs(5)));
}

#[test]
fn a_call_is_not_overdue_for_its_queueing_its_stream_or_its_waits_for_its_caller() {
    let rig = Rig::new(rules![slow_calls().min_calls(1)]);
    let [mut streaming, mut completed, mut uploading, mut unseen] = [(); 4].map(|()| rig.enter("r"));
    streaming.stop_clock();
    completed.complete(Outcome::Success);
    unseen.excuse_slowness();
    rig.at(1000);
    uploading.pause_clock();
    rig.at(60_000);
    uploading.resume_clock();
    drop(unseen);
    let _next = rig.at(61_999).enter("r");
    assert_eq!((rig.at(62_000).passes("r", 1), uploading.elapsed()), (0, secs(3)));

    let rig = Rig::new(rules![slow_calls().min_calls(1), FlowRule::qps("r", 0.1).pace(secs(60))]);
    rig.passes("r", 1);
    let _served = rig.serve(queued(rig.call("r")));
    let _next = queued(rig.call("r"));
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn four_failures_a_second_open_a_ratio_breaker_after_ten_seconds() {
    let rig = Rig::new(rules![errors()]);
    let first_refused = (0..100).find(|call| rig.at(call * 250).call("r").try_enter().map(|mut e| e.fail()).is_err());
    assert_eq!(first_refused, Some(41));
}

#[test]
fn a_run_of_failures_needs_enough_calls_and_is_ended_by_a_success_but_not_by_a_cancellation() {
    for (between, state) in [(Outcome::Success, Closed), (Outcome::Cancelled, Open)] {
        let rig = Rig::new(rules![errors()]);
        (0..4).for_each(|minute| rig.at(minute * 60_000).fail("r"));
        assert_eq!(rig.states("r"), [Closed]);
        rig.enter("r").set_outcome(between);
        rig.at(240_000).fail("r");
        assert_eq!(rig.states("r"), [state]);
    }
}

#[test]
fn an_error_count_is_always_that_of_one_window() {
    let rig = Rig::new(rules![DegradeRule::error_count("r", 5, secs(5))]);
    (0..100).for_each(|second| rig.at(second * 1000).fail("r"));
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn calls_left_over_from_an_outage_do_not_open_the_breaker_again() {
    let rig = Rig::new(rules![errors()]);
    let hung = hold(100, || rig.call("r"));
    (0..5).for_each(|_| rig.fail("r"));
    assert_eq!(rig.at(5000).passes("r", 1), 1);
    rig.at(60_000);
    hung.into_iter().for_each(|mut entry| entry.fail());
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn a_healthy_head_decides_a_probe_and_a_stream_that_then_fails_undoes_that_unless_others_have_succeeded() {
    for (others, state) in [(0, Open), (1, Closed)] {
        let rig = opened(errors());
        let mut probe = rig.at(5000).enter("r");
        probe.stop_clock();
        assert_eq!((rig.states("r"), rig.at(600_000).passes("r", others)), (vec![Closed], others));
        probe.fail();
        drop(probe);
        assert_eq!(rig.states("r"), [state]);
    }
}

#[test]
fn a_probe_that_streams_counts_once_and_any_of_several_can_undo_the_closing() {
    let rig = opened(errors().probes(2));
    let mut probe = rig.at(5000).enter("r");
    probe.stop_clock();
    assert_eq!(rig.states("r"), [HalfOpen]);
    let mut second = rig.at(6000).enter("r");
    second.stop_clock();
    probe.fail();
    drop(probe);
    assert_eq!(rig.states("r"), [Open]);
}

#[test]
fn a_breaker_whose_rule_only_changes_its_id_stays_open_and_keeps_its_probe() {
    let (rig, journal) = Rig::heard(rules![fuse("r").id("old"), fuse("*")]);
    ["r", "other"].into_iter().for_each(|name| rig.fail(name));
    journal.take();
    rig.load(rules![fuse("r").id("new"), fuse("*").id("default")]);
    assert_eq!((rig.passes("r", 1), rig.passes("other", 1), journal.take_breaker_changes()), (0, 0, vec![]));
    assert_eq!(rig.resource("r").breakers()[0].rule().id.as_deref(), Some("new"));
    let probe = rig.at(10_000).enter("r");
    rig.load(rules![fuse("r")]);
    drop(probe);
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn a_name_first_seen_after_10_000_others_has_its_own_breaker() {
    for rule in [DegradeRule::error_ratio("*", 0.5, secs(5)), DegradeRule::error_ratio("host.*", 0.5, secs(5)).regex()]
    {
        let (rig, journal) = Rig::heard(rules![rule.clone()]);
        (0..10_000).for_each(|n| drop(rig.enter(&format!("host{n}"))));
        let ran = (0..1000).filter(|_| rig.call("host-bad").try_enter().map(|mut entry| entry.fail()).is_ok()).count();
        assert_eq!((ran, journal.take_breaker_changes()), (5, vec!["host-bad: closed -> open".into()]));

        // Neither a flood of names nor a new label makes it forget.
        (0..30_000).for_each(|n| drop(rig.enter(&format!("host-new{n}"))));
        rig.load(rules![rule.id("label")]);
        assert!(rig.resource("host-bad").try_enter().is_err());
        assert_eq!((rig.states("host-bad"), rig.states("host-good")), (vec![Open], vec![Closed]));
        assert_eq!(rig.at(5000).passes("host-bad", 10), 10);
    }
}

#[test]
fn a_name_beyond_the_cap_can_hang_and_be_paused_by_itself() {
    let rule = DegradeRule::slow_ratio("*", secs(2), 0.5, secs(5));
    let rig = Rig::build(Sentinel::builder().max_resources(0), rules![rule]);
    let _hung = hold(5, || rig.call("hung"));
    rig.enter("busy").pause_resource(secs(4));
    assert_eq!(["hung", "busy", "other"].map(|name| rig.at(3000).passes(name, 1)), [0, 0, 1]);
    rig.resource("forced").breakers()[0].force_open();
    rig.load(rules![DegradeRule::slow_ratio("*", secs(3), 0.5, secs(5))]);
    assert_eq!(["hung", "busy", "forced"].map(|name| rig.passes(name, 1)), [1, 0, 0]);
}

/// Steady calls to a dependency whose calls are all bad, until it recovers.
#[derive(Clone, Copy, Debug)]
struct Outage {
    gap: Duration,
    bad_length: Duration,
    good_length: Duration,
    open_for: Duration,
    is_slowness: bool,
}

/// The calls that the client has running at most, as any real one has a limit.
const MAX_RUNNING: usize = 20_000;

impl Outage {
    fn draw(random: &mut fastrand::Rng, gap: f64, length: f64) -> Self {
        let is_slowness = random.bool();
        let (gap, bad_length) = (Duration::from_secs_f64(gap), ms((length * 1000.0) as u64));
        let share = if random.bool() { 1.0 } else { random.f64() };
        let good_length = if is_slowness { ms(bad_length.as_millis() as u64 / 2) } else { bad_length }.mul_f64(share);
        Self { gap, bad_length, good_length, open_for: secs(random.u64(1..=60)), is_slowness }
    }

    fn check(self) {
        let Self { gap, bad_length, good_length, open_for, is_slowness } = self;
        let rule = match is_slowness {
            true => DegradeRule::slow_ratio("r", ms(bad_length.as_millis() as u64 / 2), 0.5, open_for),
            false => DegradeRule::error_ratio("r", 0.5, open_for),
        };
        let rig = Rig::new(rules![rule]);
        let (resource, set) = (rig.resource("r"), |time| rig.clock.set(ManualClock::START + time));
        let (breaker, next_call) = (resource.breakers().remove(0), |time: Duration| {
            gap * u32::try_from(time.as_nanos().div_ceil(gap.as_nanos())).unwrap()
        });
        let cut_off = bad_length + secs(10).max(4 * gap) + gap;
        let recovery = next_call(cut_off + 3 * (open_for + bad_length));
        let restored = recovery + open_for + 2 * bad_length;
        let end = restored + bad_length + secs(1) + 100 * gap;

        let (mut running, mut now) = (BTreeMap::<(Duration, Duration), Entry>::new(), Duration::ZERO);
        let (mut probes, mut served) = (0, 0);
        while now < end {
            while let Some(first) = running.first_entry().filter(|first| first.key().0 <= now) {
                set(first.key().0);
                drop(first.remove());
            }
            set(now);
            let is_cut_off = (cut_off..recovery).contains(&now);
            assert!(!is_cut_off || breaker.state() != Closed, "{self:?} is not cut off at {now:?}");
            let next_end = running.keys().next().map_or(end, |(end, _)| *end);
            let idle_until = match (running.len() < MAX_RUNNING).then(|| resource.try_enter()) {
                Some(Ok(mut entry)) => {
                    entry.set_outcome(if now < recovery && !is_slowness { Outcome::Failure } else { Outcome::Success });
                    running.insert((now + if now < recovery { bad_length } else { good_length }, now), entry);
                    (probes, served) = (probes + u32::from(is_cut_off), served + u32::from(now >= restored));
                    now
                }
                // Calls that are sure to be refused too are left out.
                Some(Err(blocked)) => {
                    assert!(now < restored, "{self:?} is refused {:?} after it recovered", now - recovery);
                    next_end.min(now + blocked.retry_after().unwrap_or(ms(100)))
                }
                None => next_end.min(now + ms(100)),
            };
            now = next_call(idle_until).max(now + gap);
        }
        assert!(served > 0 && open_for * probes <= recovery - cut_off + open_for, "{self:?}: {probes}");
    }
}

#[test]
fn a_dependency_that_fails_is_cut_off_and_one_that_recovers_gets_its_traffic_back() {
    let ((quickest, rarest), (shortest, longest)) = ((1e-4, 60.0), (1e-3, 600.0));
    let mut random = fastrand::Rng::with_seed(1);
    let between = |random: &mut fastrand::Rng, least: f64, most: f64| least * (most / least).powf(random.f64());
    for (gap, length) in [(quickest, shortest), (quickest, longest), (rarest, shortest), (rarest, longest)] {
        (0..4).for_each(|_| Outage::draw(&mut random, gap, length).check());
    }
    for _ in 0..300 {
        let (gap, length) = (between(&mut random, quickest, rarest), between(&mut random, shortest, longest));
        Outage::draw(&mut random, gap, length).check();
    }
}

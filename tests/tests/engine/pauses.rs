//! Pausing a resource because its upstream has asked for that.

use tower_sentinel::{BlockKind, BreakerState, rules::DegradeRule};

use crate::rig::*;

#[test]
fn a_pause_refuses_calls_for_just_that_long_with_or_without_a_breaker() {
    for rules in [rules![], rules![fuse("r")], rules![fuse("*")], rules![fuse("r").shadow()]] {
        let rig = Rig::new(rules.clone());
        rig.enter("r").pause_resource(secs(30));
        let blocked = refusal(rig.at(1000).call("r"));
        assert_eq!((blocked.kind(), blocked.retry_after()), (BlockKind::Degrade, Some(secs(29))));
        assert_eq!(blocked.to_string(), r#""r" is blocked: the upstream has asked for a pause"#);
        assert_eq!((rig.passes("other", 1), rig.at(29_999).passes("r", 1)), (1, 0));
        assert_eq!(hold(10, || rig.at(30_000).call("r")).len(), 10);
        assert_eq!((rig.rules(), rig.resource("r").rules().len()), (rules.clone(), rules.len()));
    }
}

#[test]
fn the_longest_of_the_pauses_and_an_open_breaker_gives_the_time() {
    for (pause, wait) in [(3, 10), (20, 20)] {
        let rig = Rig::new(rules![fuse("r")]);
        let [mut first, mut second] = [(); 2].map(|()| rig.enter("r"));
        first.pause_resource(secs(pause));
        second.pause_resource(secs(1));
        first.fail();
        drop(first);
        assert_eq!(refusal(rig.call("r")).retry_after(), Some(secs(wait)));
    }
}

#[test]
fn an_operators_force_wins_before_and_during_a_pause() {
    let rig = Rig::new(rules![fuse("r"), DegradeRule::error_ratio("r", 0.5, secs(1))]);
    let (breaker, mut entry) = (rig.resource("r").breakers().remove(1), rig.enter("r"));
    breaker.force_closed();
    entry.pause_resource(secs(30));
    assert_eq!(rig.passes("r", 1), 1);
    breaker.force_open();
    entry.pause_resource(secs(30));
    assert_eq!((refusal(rig.at(60_000).call("r")).retry_after(), breaker.state()), (None, BreakerState::Open));

    for rules in [rules![], rules![fuse("r"), DegradeRule::error_ratio("r", 0.5, secs(1))]] {
        for act in [tower_sentinel::CircuitBreaker::force_closed, tower_sentinel::CircuitBreaker::reset] {
            let rig = Rig::new(rules.clone());
            rig.enter("r").pause_resource(secs(30));
            let breaker = rig.resource("r").breakers().remove(0);
            assert_eq!((breaker.paused_for(), breaker.is_for_pauses()), (Some(secs(30)), rules.is_empty()));
            act(&breaker);
            assert_eq!((rig.passes("r", 1), breaker.paused_for()), (1, None));
        }
    }
}

#[test]
fn a_pause_outlasts_reloads_but_not_the_switch() {
    let rig = Rig::new(rules![]);
    rig.enter("r").pause_resource(secs(30));
    for rules in [rules![fuse("other")], rules![fuse("r")], rules![fuse("r").probes(2)], rules![]] {
        rig.load(rules);
        assert_eq!(refusal(rig.call("r")).retry_after(), Some(secs(30)));
    }
    rig.set_enabled(false);
    assert_eq!(rig.passes("r", 1), 1);
}

//! A thread that is ending can still make calls, from the destructors of its thread-locals.

use std::{cell::Cell, thread};

use tower_sentinel::{Blocked, Sentinel, rules::FlowRule, sentinel_resource};

use crate::rig::*;

struct OnDrop(Option<Box<dyn FnOnce()>>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|work| work());
    }
}

/// Runs `work` on a new thread, and again as that thread ends, after all that the first run left there is destroyed.
fn twice_on_a_thread(rig: &Rig, work: fn(&Sentinel)) {
    thread_local!(static LAST: Cell<Option<OnDrop>> = const { Cell::new(None) });
    let (now, later) = (Sentinel::clone(rig), Sentinel::clone(rig));
    let thread = thread::spawn(move || {
        LAST.set(Some(OnDrop(Some(Box::new(move || work(&later))))));
        work(&now);
    });
    thread.join().unwrap();
}

#[test]
fn its_calls_are_limited_and_counted() {
    #[sentinel_resource(name = "r", sentinel = sentinel)]
    fn annotated(sentinel: &Sentinel) -> Result<(), Blocked> {
        Ok(())
    }

    let rig = Rig::new(rules![FlowRule::qps("r", 5)]);
    twice_on_a_thread(&rig, |sentinel| {
        drop(sentinel.call("r").origin("a").try_enter());
        drop(annotated(sentinel));
        drop(sentinel.resource("r").try_enter());
    });
    let stats = rig.stats("r");
    assert_eq!((stats.total.passed, stats.total.blocked, stats.in_flight), (5, 1, 0));
}

#[test]
fn it_can_load_rules_make_resources_and_read_statistics() {
    let rig = Rig::build(Sentinel::builder().max_resources(1), rules![]);
    twice_on_a_thread(&rig, |sentinel| {
        let name = format!("job{}", sentinel.inbound_stats().total.passed);
        sentinel.load_rules(rules![FlowRule::qps(&name, 1)]).unwrap();
        [&name, &name, "unlisted"].into_iter().for_each(|name| drop(sentinel.call(name).inbound().try_enter()));
        assert!(sentinel.find_resource(&name).is_some());
    });
    let total = rig.inbound_stats().total;
    assert_eq!((total.passed, total.blocked), (4, 2));
}

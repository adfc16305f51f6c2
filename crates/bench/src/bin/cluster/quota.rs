//! What the fleet admits of a day's quota, through one fault after another.

use std::time::Duration;

use crate::{
    faults::sleep_until,
    fleet::Fleet,
    replica::{DAY, Plan},
    topology::Deployment,
    verdict,
};

const LIMIT: u32 = 3000;
/// The quota lasts 20 s at this rate, and the faults are over by then.
const RATE: f64 = 150.0;

pub(crate) fn run(deployment: &mut Deployment) -> bool {
    let plan = Plan { interval: DAY, ..Plan::new(&deployment.url, LIMIT, RATE / 3.0, 25) };
    let at = |millis: u64| plan.start + millis;
    let fleet = Fleet::of([16_000, 17_000, 18_000].map(|end| Plan { end: at(end), ..plan.clone() }));

    sleep_until(at(1000));
    deployment.masters.iter().for_each(|master| master.pause());
    sleep_until(at(3000));
    deployment.masters.iter().for_each(|master| master.resume());
    for reset in 0..5 {
        sleep_until(at(4000 + 900 * reset));
        deployment.reset_connections();
    }
    sleep_until(at(9000));
    deployment.fail_over();
    for (time, step) in [(14_000, -2 * 3600), (15_000, 3600)] {
        sleep_until(at(time));
        deployment.masters.iter().for_each(|master| master.set_clock(step));
    }
    // Each new replica has traffic from the moment that it starts.
    let restarted = [16_000, 17_000, 18_000].map(|start| {
        sleep_until(at(start));
        Fleet::of([Plan { start: at(start), ..plan.clone() }])
    });
    let mut reports = fleet.finish();
    reports.0.extend(restarted.into_iter().flat_map(|fleet| fleet.finish().0));

    let (admitted, wait) = (reports.admitted(0..u64::MAX), reports.longest_wait());
    let met = admitted.abs_diff(LIMIT.into()) <= u64::from(LIMIT) * 3 / 100 && wait <= Duration::from_secs(1);
    let (offered, fallbacks) = (reports.sum(|report| report.offered), reports.sum(|report| report.fallbacks));
    println!("| Limit | Offered | Admitted | Fell back | Longest wait | |\n|---|---|---|---|---|---|");
    println!("| {LIMIT} | {offered} | {admitted} | {fallbacks} | {wait:.0?} | {} |", verdict(met));
    met
}

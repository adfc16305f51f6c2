//! What the fleet admits at twice and at half its limit.

use crate::{
    fleet::{EVEN, Fleet, SKEWED},
    replica::{BUCKET, DAY, Plan},
    verdict,
};

/// Enough calls that one at either end of the run is under 5% of them.
fn seconds(limit: u32) -> u64 {
    if limit < 100 { 10 } else { 3 }
}

pub(crate) fn run(url: &str, try_enter: bool, limits: &[u32]) -> bool {
    println!("| Limit | Traffic | Fullest window | Of the limit | Refused | Admitted per round trip | |");
    println!("|---|---|---|---|---|---|---|");
    let mut all_met = true;
    for &limit in limits {
        for (traffic, load, shares, least_usage) in [
            ("twice, even", 2.0, EVEN, 0.95),
            ("twice, 90% on one", 2.0, SKEWED, 0.95),
            ("half, 90% on one", 0.5, SKEWED, 0.0),
        ] {
            let plan = Plan { try_enter, ..Plan::new(url, limit, load * f64::from(limit), seconds(limit)) };
            let reports = Fleet::start(&plan, shares).finish();
            let peak = reports.peak(plan.first_window() - BUCKET..plan.end);
            let usage = reports.usage(limit, plan.first_window()..plan.end);
            let refused = reports.sum(|report| report.refused);
            let admitted = reports.sum(|report| report.offered) - refused;
            let per_trip = admitted as f64 / reports.sum(|report| report.round_trips) as f64;

            let is_busy = load.min(1.0) * f64::from(limit) >= 10_000.0;
            let met = (peak <= limit.into() || try_enter)
                && usage >= least_usage
                && (load > 1.0 || refused == 0)
                && (!is_busy || per_trip >= 100.0)
                && reports.sum(|report| report.fallbacks) == 0;
            all_met &= met;
            let usage = 100.0 * usage;
            println!("| {limit} | {traffic} | {peak} | {usage:.1}% | {refused} | {per_trip:.1} | {} |", verdict(met));
        }
    }
    let plan = Plan { try_enter, interval: DAY, ..Plan::new(url, 1000, 1000.0, 2) };
    let reports = Fleet::start(&plan, SKEWED).finish();
    let (admitted, refused) = (reports.admitted(0..u64::MAX), reports.sum(|report| report.refused));
    let met = (950..=1000).contains(&admitted);
    println!(
        "| 1000 a day | twice, 90% on one | {admitted} | {:.1}% | {refused} | | {} |",
        admitted as f64 / 10.0,
        verdict(met)
    );
    all_met && met
}

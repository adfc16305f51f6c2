//! What the fleet does when Redis or a replica fails.
//!
//! One replica takes nine tenths of twice the limit, so a fleet that still fell back would admit about half of it.

use std::time::Duration;

use crate::{
    fleet::{Fleet, SKEWED},
    replica::{Plan, now},
    server::Server,
    verdict,
};

const LIMIT: u32 = 1000;

type Step = fn(&mut Server, &mut Fleet);

#[expect(clippy::disallowed_methods, reason = "the replicas follow the wall clock")]
pub(crate) fn sleep_until(time: u64) {
    std::thread::sleep(Duration::from_millis(time.saturating_sub(now())));
}

pub(crate) fn run() -> bool {
    let nothing: Step = |_, _| {};
    let faults: [(&str, bool, Step, Step); 5] = [
        ("Redis killed, back after 1.3 s", false, |redis, _| redis.kill(), |redis, _| redis.restart()),
        ("Redis paused for 1.3 s", false, |redis, _| redis.pause(), |redis, _| redis.resume()),
        ("Redis restarted empty", false, nothing, |redis, _| redis.restart()),
        ("Scripts flushed", false, nothing, |redis, _| redis.command("SCRIPT FLUSH")),
        ("A replica killed (limit per replica)", true, nothing, |_, fleet| fleet.kill_last()),
    ];
    println!("| Fault | Longest wait | Fell back | Settled after | Fullest window from 3 s | Of the limit | |");
    println!("|---|---|---|---|---|---|---|");
    let results = faults.map(|(name, per_replica, begin, end)| {
        let mut server = Server::start();
        let count = if per_replica { LIMIT / 2 } else { LIMIT };
        let plan = Plan { per_replica, ..Plan::new(&server.url(), count, 2.0 * f64::from(LIMIT), 7) };
        let (mut fleet, over) = (Fleet::start(&plan, SKEWED), plan.first_window() + 2000);
        sleep_until(over - 1300);
        begin(&mut server, &mut fleet);
        sleep_until(over);
        end(&mut server, &mut fleet);
        let reports = fleet.finish();

        let wait = reports.longest_wait();
        let changes = || reports.0.iter().filter_map(|report| report.last_change);
        let settled = changes().map(|(time, _)| time.saturating_sub(over)).max().unwrap_or(0);
        let (peak, usage) = (reports.peak(over + 3000..plan.end), reports.usage(LIMIT, over + 3000..plan.end));
        let met = changes().all(|(_, connected)| connected)
            && settled <= 3000
            && wait < Duration::from_secs(1)
            && peak <= LIMIT.into()
            && usage >= 0.9;
        let (fallbacks, usage) = (reports.sum(|report| report.fallbacks), 100.0 * usage);
        println!("| {name} | {wait:.1?} | {fallbacks} | {settled} ms | {peak} | {usage:.1}% | {} |", verdict(met));
        met
    });
    results.iter().all(|met| *met)
}

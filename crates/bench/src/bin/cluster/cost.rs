//! What a call costs, beside the usual way to share a limit: one script call for each request.

use std::time::{Duration, Instant};

use tower_sentinel::Sentinel;

use crate::{
    fleet::{EVEN, Fleet, Reports},
    replica::{Pacer, Plan, Report, Work},
    server::Server,
    verdict,
};

/// The cheapest script that limits anything: a fixed window.
pub(crate) const FIXED_WINDOW: &str = "local calls = redis.call('INCR', KEYS[1])
    if calls == 1 then redis.call('PEXPIRE', KEYS[1], 1000) end
    return calls <= tonumber(ARGV[1])";

pub(crate) fn run(rates: &[u32]) -> bool {
    let server = Server::start();
    let time = |rate: u32, work| {
        let plan = Plan { work, ..Plan::new(&server.url(), 2 * rate, rate.into(), 3) };
        Fleet::start(&plan, EVEN).finish()
    };
    let calls = |reports: &Reports| reports.sum(|report| report.offered) as f64;
    let each = |reports: &Reports| reports.sum(|report| report.busy.as_nanos() as u64) as f64 / calls(reports);

    // Scripts called one after another cannot keep up with the higher rates.
    let script = each(&time(10_000, Work::TimedScripts));
    println!("One script call for each request, at 10000 a second: {script:.0} ns\n");
    println!("| Calls a second | A call | Of a script call | Calls per round trip | |\n|---|---|---|---|---|");
    let results = rates.iter().map(|&rate| {
        let reports = time(rate, Work::TimedCalls);
        let (call, per_trip) = (each(&reports), calls(&reports) / reports.sum(|report| report.round_trips) as f64);
        let all_leased = reports.sum(|report| report.refused + report.fallbacks) == 0;
        let met = all_leased && 100.0 * call <= script && per_trip >= 100.0;
        println!("| {rate} | {call:.0} ns | 1/{:.0} | {per_trip:.0} | {} |", script / call, verdict(met));
        met
    });
    results.filter(|met| !met).count() == 0
}

/// The time from asking to being answered, waits included.
async fn time(plan: &Plan, mut call: impl AsyncFnMut() -> bool) -> Report {
    let (mut pacer, mut report) = (Pacer::new(plan), Report::default());
    while let Some(due) = pacer.next().await {
        let began = Instant::now();
        for _ in 0..due {
            report.refused += u64::from(!call().await);
        }
        report.busy += if due > 0 { began.elapsed() } else { Duration::ZERO };
        report.offered += due;
    }
    report
}

pub(crate) async fn time_calls(plan: &Plan, sentinel: &Sentinel) -> Report {
    let orders = sentinel.resource("orders");
    time(plan, async || orders.call().enter().await.is_ok()).await
}

pub(crate) async fn time_scripts(plan: &Plan) -> Report {
    let mut connection = redis::Client::open(&*plan.url).unwrap().get_multiplexed_async_connection().await.unwrap();
    let script = redis::Script::new(FIXED_WINDOW);
    time(plan, async || script.key("orders").arg(plan.count).invoke_async(&mut connection).await.unwrap()).await
}

//! What the rule adds to a call while the service is healthy.

use std::time::Instant;

use tower_sentinel::{Resource, Rules, Sentinel, rules::SystemRule};

use crate::{Error, results::markdown};

const CALLS: usize = 1_000_000;

pub(crate) fn table() -> Result<String, Error> {
    let mut rows = Vec::new();
    // With many open at once, each call lasts long enough to be watched.
    for (calls, open) in [("Under 10 µs", 1), ("Longer", 2000)] {
        for threads in [1, 2] {
            let mut row = vec![calls.to_owned(), threads.to_string()];
            for rules in [Rules::new(), Rules::new().with(SystemRule::adaptive())] {
                let mut times = (0..5).map(|_| time(rules.clone(), threads, open)).collect::<Result<Vec<_>, _>>()?;
                times.sort_by(f64::total_cmp);
                row.push(format!("{:.0} ns", times[2]));
            }
            rows.push(row);
        }
    }
    Ok(markdown(&["Calls", "Threads", "Without the rule", "With it"], rows))
}

/// Nanoseconds for a thread to enter and leave, while all of them call one resource as fast as they can.
fn time(rules: Rules, threads: usize, open: usize) -> Result<f64, Error> {
    let sentinel = Sentinel::new();
    sentinel.load_rules(rules)?;
    let resource = sentinel.resource("route");
    // Slow start keeps the first calls waiting, which is no cost of the later ones.
    call(&resource, open * threads)?;
    let start = Instant::now();
    std::thread::scope(|scope| {
        let callers: Vec<_> = (0..threads).map(|_| scope.spawn(|| call(&resource, open))).collect();
        callers.into_iter().try_for_each(|caller| caller.join().expect("the callers do not panic"))
    })?;
    Ok(start.elapsed().as_nanos() as f64 / CALLS as f64)
}

fn call(resource: &Resource, open: usize) -> Result<(), Error> {
    let mut entries = Vec::with_capacity(open);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        for _ in 0..CALLS / open {
            for _ in 0..open {
                entries.push(resource.call().inbound().enter().await?);
            }
            entries.clear();
        }
        Ok(())
    })
}

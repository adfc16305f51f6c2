//! What the rule adds to a call while the service is healthy.

use std::time::Instant;

use tower_sentinel::{Rules, Sentinel, rules::SystemRule};

use crate::{Error, results::markdown};

const CALLS: usize = 200_000;

pub(crate) fn table() -> Result<String, Error> {
    let mut rows = Vec::new();
    // With many open at once, each call lasts long enough to be watched.
    for (calls, open) in [("Under 50 µs", 1), ("Longer", 2000)] {
        let mut row = vec![calls.to_owned()];
        for rules in [Rules::new(), Rules::new().with(SystemRule::adaptive())] {
            let mut times = (0..5).map(|_| time(rules.clone(), open)).collect::<Result<Vec<_>, _>>()?;
            times.sort_by(f64::total_cmp);
            row.push(format!("{:.0} ns", times[2]));
        }
        rows.push(row);
    }
    Ok(markdown(&["Calls", "Without the rule", "With it"], rows))
}

/// Nanoseconds to enter and leave.
fn time(rules: Rules, open: usize) -> Result<f64, Error> {
    let sentinel = Sentinel::new();
    sentinel.load_rules(rules)?;
    let (resource, mut entries) = (sentinel.resource("route"), Vec::with_capacity(open));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let start = Instant::now();
        for _ in 0..CALLS / open {
            for _ in 0..open {
                entries.push(resource.call().inbound().enter().await?);
            }
            entries.clear();
        }
        Ok(start.elapsed().as_nanos() as f64 / CALLS as f64)
    })
}

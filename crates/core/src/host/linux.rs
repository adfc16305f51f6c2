//! Load and CPU usage on Linux. Usage is that of whichever supply of CPU time is nearest to running out.

use std::{fs, ops::RangeInclusive, path::PathBuf};

use super::cgroup::Group;
use crate::{
    base::{MILLISECOND, Nanos},
    host::SystemSample,
};

/// The unit of the times in `/proc`.
const TICK: Nanos = 10 * MILLISECOND;

#[derive(Debug)]
pub(super) struct Host {
    root: PathBuf,
    /// Looked for at the first sample, so that a process with no such rule reads no file.
    groups: Option<Vec<Group>>,
    last: Vec<Option<Meter>>,
}

/// One reading of a supply of CPU time.
#[derive(Clone, Copy, Debug)]
struct Meter {
    used: u64,
    /// The time that has passed, in the same unit.
    time: u64,
    /// What may be used in a unit of `time`.
    cores: f64,
}

impl Meter {
    fn usage_since(self, last: Self) -> Option<f64> {
        let elapsed = self.time.checked_sub(last.time).filter(|elapsed| *elapsed > 0)?;
        Some((self.used.checked_sub(last.used)? as f64 / elapsed as f64 / self.cores).min(1.0))
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::under("/".into())
    }
}

impl Host {
    pub(super) fn under(root: PathBuf) -> Self {
        Self { root, groups: None, last: Vec::new() }
    }

    /// CPU usage is the mean since the last sample, so the first has none.
    pub(super) fn sample(&mut self, now: Nanos) -> SystemSample {
        let meters = self.meters(now);
        let usages = meters.iter().zip(&self.last).filter_map(|(meter, last)| (*meter)?.usage_since((*last)?));
        let cpu = usages.reduce(f64::max);
        self.last = meters;
        SystemSample { load: self.read("proc/loadavg").split(' ').next().and_then(|load| load.parse().ok()), cpu }
    }

    fn meters(&mut self, now: Nanos) -> Vec<Option<Meter>> {
        let groups = self.groups.get_or_insert_with(|| Group::find(&self.root));
        let quota = |group: &Group| Some(Meter { cores: group.quota()?, used: group.used()?, time: now });
        let mut meters: Vec<_> = groups.iter().map(quota).collect();

        let cpus = self.allowed_cpus();
        let cores = cpus.len() as f64;
        // Under a quota smaller than the machine, the rest of the machine is other tenants' business.
        let confined = meters.iter().flatten().any(|quota| quota.cores < cores);
        let (used, time) = cpus.iter().fold((0, 0), |sum, cpu| (sum.0 + cpu.0, sum.1 + cpu.1));
        meters.push((!confined).then_some(Meter { used, time, cores: 1.0 }));
        // Some sandboxes report an idle machine whatever happens.
        meters.push(self.process_time().filter(|_| cores > 0.0).map(|used| Meter { used, time: now, cores }));
        meters
    }

    /// The busy and the total ticks of each CPU that the process may run on.
    fn allowed_cpus(&self) -> Vec<(u64, u64)> {
        let status = self.read("proc/self/status");
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or_default();
        let allowed: Vec<_> = list.trim().split(',').filter_map(range).collect();
        let cpu = |line: &str| {
            let mut fields = line.strip_prefix("cpu")?.split(' ');
            let number: u32 = fields.next()?.parse().ok()?;
            // User, nice, system, idle, I/O wait, two kinds of interrupt, and stolen time.
            let ticks: Vec<u64> = fields.take(8).map_while(|field| field.parse().ok()).collect();
            let (total, idle) = (ticks.iter().sum::<u64>(), ticks.get(3..5)?.iter().sum::<u64>());
            let may_run = allowed.is_empty() || allowed.iter().any(|range| range.contains(&number));
            may_run.then_some((total - idle, total))
        };
        self.read("proc/stat").lines().filter_map(cpu).collect()
    }

    fn process_time(&self) -> Option<Nanos> {
        // The user and system times are the 14th and 15th fields. The second is a name, which may hold anything.
        let stat = self.read("proc/self/stat");
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()?.checked_mul(TICK)
    }

    /// A file that cannot be read leaves its figure unknown.
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.root.join(file)).unwrap_or_default()
    }
}

/// Reads `3` or `0-7`.
fn range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

//! Memory usage on Linux: that of whichever limit is nearest to being reached.

use std::path::{Path, PathBuf};

use super::cgroup::{Mounts, field, number};

/// The files of a group's limit and usage, and the field of its page cache, in each version of control groups.
const V1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
const V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];

#[derive(Debug)]
pub(super) struct Memory {
    root: PathBuf,
    /// Looked for at the first sample, so that a process with no such rule reads no file.
    groups: (Vec<PathBuf>, [&'static str; 3]),
    /// It stands while the files cannot be read, as when an overload has used up the process's descriptors.
    last: Option<f64>,
}

impl Default for Memory {
    fn default() -> Self {
        Self::under("/".into())
    }
}

impl Memory {
    pub(super) fn under(root: PathBuf) -> Self {
        Self { root, groups: (Vec::new(), V2), last: None }
    }

    /// A group's usage is its working set, as Kubernetes counts it: all but the page cache that is easily freed.
    /// The machine is one more limit, against which only this process counts.
    pub(super) fn usage(&mut self) -> Option<f64> {
        if self.groups.0.is_empty() {
            let mounts = Mounts::read(&self.root);
            let v2 = || (mounts.lineage(None).unwrap_or_default(), V2);
            self.groups = mounts.lineage(Some("memory")).map_or_else(v2, |groups| (groups, V1));
        }
        let (groups, [limit, usage, cache]) = &self.groups;
        let of_group = |group: &PathBuf| {
            let (limit, usage) = (number(&group.join(*limit))?, number(&group.join(*usage))?);
            let cache = field(&group.join("memory.stat"), cache).unwrap_or(0);
            Some(usage.saturating_sub(cache) as f64 / limit.max(1) as f64)
        };
        self.last = groups.iter().filter_map(of_group).chain(of_process(&self.root)).reduce(f64::max).or(self.last);
        self.last
    }
}

fn of_process(root: &Path) -> Option<f64> {
    let (resident, total) =
        (field(&root.join("proc/self/status"), "VmRSS:")?, field(&root.join("proc/meminfo"), "MemTotal:")?);
    Some(resident as f64 / total.max(1) as f64)
}

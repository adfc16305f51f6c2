//! The control groups whose limits bind this process: its own, and each ancestor that is visible.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::base::Nanos;

#[derive(Debug)]
pub(super) enum Group {
    /// The directories of the two controllers, which are usually mounted together.
    V1 {
        cpu: PathBuf,
        cpuacct: PathBuf,
    },
    V2(PathBuf),
}

impl Group {
    /// The process's groups, in the file system at `root`.
    pub(super) fn find(root: &Path) -> Vec<Self> {
        let mounts = Mounts::read(root);
        let lineage = |controller| mounts.lineage(controller);
        // Where both versions are mounted, a controller that the first has is missing from the second.
        match lineage(Some("cpu")).zip(lineage(Some("cpuacct"))) {
            Some((cpu, cpuacct)) => {
                cpu.into_iter().zip(cpuacct).map(|(cpu, cpuacct)| Self::V1 { cpu, cpuacct }).collect()
            }
            None => lineage(None).into_iter().flatten().map(Self::V2).collect(),
        }
    }

    /// The cores that the group may use, if it has a quota. An operator can change it at any time.
    pub(super) fn quota(&self) -> Option<f64> {
        // With no quota, the first number is -1 or `max`.
        let (quota, period): (u64, u64) = match self {
            Self::V1 { cpu, .. } => (number(&cpu.join("cpu.cfs_quota_us"))?, number(&cpu.join("cpu.cfs_period_us"))?),
            Self::V2(group) => {
                let text = fs::read_to_string(group.join("cpu.max")).ok()?;
                let (quota, period) = text.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
        };
        (quota > 0 && period > 0).then(|| quota as f64 / period as f64)
    }

    /// The CPU time that the group has ever used.
    pub(super) fn used(&self) -> Option<Nanos> {
        match self {
            Self::V1 { cpuacct, .. } => number(&cpuacct.join("cpuacct.usage")),
            Self::V2(group) => field(&group.join("cpu.stat"), "usage_usec")?.checked_mul(1000),
        }
    }
}

pub(super) fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The number after `name`, in a file that has one on each line.
pub(super) fn field(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

/// Which groups the process is in, and where they are mounted.
pub(super) struct Mounts<'a> {
    root: &'a Path,
    memberships: String,
    mounts: String,
}

impl<'a> Mounts<'a> {
    pub(super) fn read(root: &'a Path) -> Self {
        let read = |file| String::from_utf8_lossy(&fs::read(root.join(file)).unwrap_or_default()).into_owned();
        Self { root, memberships: read("proc/self/cgroup"), mounts: read("proc/self/mountinfo") }
    }

    /// The directory of the process's group and those above it, for a version 1 `controller` or else for version 2.
    pub(super) fn lineage(&self, controller: Option<&str>) -> Option<Vec<PathBuf>> {
        let Self { root, memberships, mounts } = self;
        let lists = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
        let (_, own) = memberships
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
            .find(|(list, _)| lists(list))?;

        // A line is `id parent device subtree mount-point options.. - type source controllers`.
        let mounted = mounts.lines().filter_map(|line| {
            let (mount, system) = line.split_once(" - ")?;
            let (mut mount, mut system) = (mount.split(' '), system.split(' '));
            let wanted = match (system.next()?, controller) {
                ("cgroup", Some(_)) => lists(system.nth(1)?),
                (kind, _) => kind == "cgroup2" && controller.is_none(),
            };
            let below = Path::new(own).strip_prefix(mount.nth(3)?).ok().filter(|below| !below.starts_with(".."));
            wanted.then_some((below, mount.next()?))
        });
        // A container may be told its path on the host while it sees only its own group, at the mount point.
        let (below, mount_point) = mounted.min_by_key(|(below, _)| below.is_none())?;
        let top = root.join(mount_point.trim_start_matches('/'));
        Some(below.unwrap_or(Path::new("")).ancestors().map(|group| top.join(group)).collect())
    }
}

use std::fs;

use tempfile::TempDir;

use super::{Host, Memory};
use crate::{
    base::{Nanos, SECOND},
    host::SystemSample,
};

const V2_MOUNT: &str = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

/// A file system that the test writes, for a machine with four CPUs.
struct Machine {
    root: TempDir,
    host: Host,
    now: Nanos,
}

impl Machine {
    fn new(memberships: &str, mounts: &str) -> Self {
        let root = TempDir::new().unwrap();
        let machine = Self { host: Host::under(root.path().into()), root, now: 0 };
        machine.write("proc/self/cgroup", memberships).write("proc/self/mountinfo", mounts).cpus([0; 4], 0);
        machine
    }

    fn write(&self, file: &str, content: &str) -> &Self {
        let path = self.root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn cpus(&self, busy: [u64; 4], total: u64) {
        let line = |(cpu, busy)| format!("cpu{cpu} {busy} 0 0 {} 0 0 0 0 0 0\n", total - busy);
        let lines: String = busy.into_iter().enumerate().map(line).collect();
        self.write("proc/stat", &format!("cpu  9 9 9 9 9 9 9 9 0 0\n{lines}intr 1 2 3\n"));
    }

    fn v2(&self, group: &str, max: &str, used_millis: u64) -> &Self {
        let stat = format!("usage_usec {}\nuser_usec 1\nsystem_usec 2\n", used_millis * 1000);
        self.write(&format!("sys/fs/cgroup/{group}/cpu.max"), &format!("{max}\n"));
        self.write(&format!("sys/fs/cgroup/{group}/cpu.stat"), &stat)
    }

    /// The CPU usage one second later.
    fn cpu(&mut self) -> Option<f64> {
        self.now += SECOND;
        self.host.sample(self.now).cpu
    }
}

#[test]
fn usage_is_measured_against_the_quota_whatever_the_neighbours_do() {
    let mut machine = Machine::new("0::/\n", V2_MOUNT);
    machine.v2(".", "25000 100000", 7000);
    assert_eq!(machine.cpu(), None);
    machine.v2(".", "25000 100000", 7225).cpus([100; 4], 100);
    assert_eq!(machine.cpu(), Some(0.9));
}

#[test]
fn a_changed_quota_is_followed_and_a_burst_reads_as_full() {
    let mut machine = Machine::new("0::/app\n", V2_MOUNT);
    let usages = [("50000 100000", 0), ("200000 100000", 500), ("10000 100000", 700)].map(|(max, used)| {
        machine.v2("app", max, used);
        machine.cpu()
    });
    assert_eq!(usages, [None, Some(0.25), Some(1.0)]);
}

#[test]
fn an_ancestors_quota_counts_with_all_that_its_other_children_use() {
    let mut machine = Machine::new("0::/pod/middle/app\n", V2_MOUNT);
    let usages = [(0, 0), (100, 1500), (900, 2400)].map(|(own, pod)| {
        machine.v2("pod/middle/app", "100000 100000", own).v2("pod/middle", "max 100000", own);
        machine.v2("pod", "200000 100000", pod);
        machine.cpu()
    });
    assert_eq!(usages, [None, Some(0.75), Some(0.8)]);
}

#[test]
fn version_one_is_read_wherever_its_controllers_are_mounted() {
    let mount = |subtree, name| format!("35 25 0:30 {subtree} /sys/fs/cgroup/{name} rw - cgroup cgroup rw,{name}\n");
    let together = "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n";
    let apart = "4:cpuacct:/docker/abc\n3:cpu:/docker/abc\n";
    let layouts = [
        (together, mount("/", "cpuset") + V2_MOUNT + &mount("/", "cpu,cpuacct"), ["cpu,cpuacct/docker/abc"; 2]),
        (together, mount("/docker/abc", "cpu,cpuacct"), ["cpu,cpuacct"; 2]),
        (together, mount("/elsewhere", "cpu,cpuacct"), ["cpu,cpuacct"; 2]),
        (apart, mount("/", "cpuacct") + &mount("/", "cpu"), ["cpu/docker", "cpuacct/docker"]),
    ];
    for (memberships, mounts, [cpu, cpuacct]) in layouts {
        let mut machine = Machine::new(memberships, &mounts);
        machine.write(&format!("sys/fs/cgroup/{cpu}/cpu.cfs_quota_us"), "150000\n");
        machine.write(&format!("sys/fs/cgroup/{cpu}/cpu.cfs_period_us"), "100000\n");
        let usages = ["0\n", "750000000\n"].map(|used| {
            machine.write(&format!("sys/fs/cgroup/{cpuacct}/cpuacct.usage"), used);
            machine.cpu()
        });
        assert_eq!(usages, [None, Some(0.5)], "{mounts}");
    }
}

#[test]
fn without_a_quota_that_binds_usage_is_that_of_the_cpus_that_the_process_may_run_on() {
    for (max, allowed, usage) in
        [("max 100000", "0-3", 0.5), ("800000 100000", "0-3", 0.5), ("max 100000", "0,2-2", 0.9)]
    {
        let mut machine = Machine::new("0::/\n", V2_MOUNT);
        machine.v2(".", max, 0).write("proc/self/status", &format!("Name:\tshop\nCpus_allowed_list:\t{allowed}\n"));
        machine.cpu();
        machine.v2(".", max, 2000).cpus([100, 20, 80, 0], 100);
        assert_eq!(machine.cpu(), Some(usage), "{max} on {allowed}");
    }
}

#[test]
fn the_process_counts_where_the_machine_reports_nothing() {
    let mut machine = Machine::new("", "");
    let usages = [(50, 50), (250, 150)].map(|(user, system)| {
        machine.write("proc/self/stat", &format!("7 (a) b) S 1 7 7 0 -1 0 9 9 9 9 {user} {system} 9 9 20 0\n"));
        machine.cpu()
    });
    assert_eq!(usages, [None, Some(0.75)]);
}

#[test]
fn missing_or_garbled_files_leave_the_figures_unknown() {
    let mut machine = Machine::new("0::/\nnonsense", &format!("- - -\n{V2_MOUNT}"));
    machine.v2(".", "0 0", 1).write("proc/stat", "cpu0 x\ncpu1 1 2\n").write("proc/self/stat", ") ");
    assert_eq!([1, 2].map(|second| machine.host.sample(second * SECOND)), [SystemSample::default(); 2]);
    machine.write("proc/loadavg", "3.25 1.00 0.50 2/345 6789\n");
    assert_eq!(machine.host.sample(3 * SECOND).load, Some(3.25));
}

#[test]
fn this_machine_has_both_figures() {
    let mut host = Host::default();
    let sample = [1, 2].map(|second| host.sample(second * SECOND))[1];
    assert!(sample.load.is_some() && sample.cpu.is_some_and(|cpu| (0.0..=1.0).contains(&cpu)), "{sample:?}");
}

#[test]
fn memory_is_the_working_set_of_the_fullest_group() {
    let machine = Machine::new("0::/pod/app\n", V2_MOUNT);
    let group = |name: &str, max: &str, current: u64, cache: u64| {
        machine.write(&format!("sys/fs/cgroup/{name}/memory.max"), &format!("{max}\n"));
        machine.write(&format!("sys/fs/cgroup/{name}/memory.current"), &format!("{current}\n"));
        machine.write(&format!("sys/fs/cgroup/{name}/memory.stat"), &format!("active_file 7\ninactive_file {cache}\n"));
    };
    let mut memory = Memory::under(machine.root.path().into());
    group("pod/app", "1000", 900, 400);
    assert_eq!(memory.usage(), Some(0.5));
    group("pod", "2000", 1500, 0);
    assert_eq!(memory.usage(), Some(0.75));

    group("pod/app", "max", 900, 0);
    group("pod", "max", 900, 0);
    assert_eq!(memory.usage(), Some(0.75), "the last reading stands while nothing can be read");
    machine.write("proc/self/status", "VmRSS:\t  100 kB\n").write("proc/meminfo", "MemTotal:     400 kB\n");
    assert_eq!(memory.usage(), Some(0.25));
}

#[test]
fn memory_is_read_from_version_1_too() {
    let mount = "30 25 0:26 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
    let machine = Machine::new("4:memory:/\n", mount);
    machine.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
    machine.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
    machine.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n");
    assert_eq!(Memory::under(machine.root.path().into()).usage(), Some(0.8));
}

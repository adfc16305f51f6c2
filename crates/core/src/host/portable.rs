//! Load, CPU and memory usage where there are no control groups.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{base::Nanos, host::SystemSample};

#[derive(Debug, Default)]
pub(super) struct Host(Option<System>);

impl Host {
    pub(super) fn sample(&mut self, _now: Nanos) -> SystemSample {
        // Usage is the difference of two readings, so the first has none.
        let known = self.0.is_some();
        self.0 = self.0.take().or_else(|| System::new().ok());
        self.0.iter_mut().for_each(System::refresh_cpu_usage);
        let cpu = self.0.as_ref().filter(|_| known).map(|system| f64::from(system.global_cpu_usage()) / 100.0);
        SystemSample { load: System::load_average().ok().map(|load| load.one), cpu }
    }
}

#[derive(Debug, Default)]
pub(super) struct Memory(Option<System>);

impl Memory {
    /// The process's share of the machine's memory.
    pub(super) fn usage(&mut self) -> Option<f64> {
        self.0 = self.0.take().or_else(|| System::new().ok());
        let (system, pid) = (self.0.as_mut()?, sysinfo::get_current_pid().ok()?);
        system.refresh_memory();
        let memory = ProcessRefreshKind::nothing().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
        Some(system.process(pid)?.memory() as f64 / system.total_memory().max(1) as f64)
    }
}

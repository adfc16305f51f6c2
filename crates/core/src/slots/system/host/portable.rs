//! Load and CPU usage where there are no control groups.

use sysinfo::System;

use crate::{SystemSample, base::Nanos};

#[derive(Debug, Default)]
pub(in crate::slots::system) struct Host(Option<System>);

impl Host {
    pub(in crate::slots::system) fn sample(&mut self, _now: Nanos) -> SystemSample {
        // Usage is the difference of two readings, so the first has none.
        let known = self.0.is_some();
        self.0 = self.0.take().or_else(|| System::new().ok());
        self.0.iter_mut().for_each(System::refresh_cpu_usage);
        let cpu = self.0.as_ref().filter(|_| known).map(|system| f64::from(system.global_cpu_usage()) / 100.0);
        SystemSample { load: System::load_average().ok().map(|load| load.one), cpu }
    }
}

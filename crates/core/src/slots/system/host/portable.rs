//! Load and CPU usage where there are no control groups.

use sysinfo::System;

use crate::{SystemSample, clock::Nanos};

#[derive(Debug, Default)]
pub(in crate::slots::system) struct Host(Option<System>);

impl Host {
    pub(in crate::slots::system) fn sample(&mut self, _now: Nanos) -> SystemSample {
        // Usage is the difference of two readings.
        let known = self.0.is_some();
        let system = self.0.get_or_insert_with(System::new);
        system.refresh_cpu_usage();
        let cpu = known.then(|| f64::from(system.global_cpu_usage()) / 100.0);
        SystemSample { load: Some(System::load_average().one), cpu }
    }
}

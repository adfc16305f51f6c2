//! Reads how busy the machine is.

use super::SystemSample;
use crate::clock::Nanos;

#[derive(Debug, Default)]
pub(super) struct Host {}

impl Host {
    pub(super) fn sample(&mut self, _now: Nanos) -> SystemSample {
        let load = std::fs::read_to_string("/proc/loadavg").ok();
        SystemSample { load: load.and_then(|text| text.split(' ').next()?.parse().ok()), cpu: None }
    }
}

//! The peers, set up to do the same work as we do.

use std::{num::NonZeroU32, sync::Arc};

use governor::Quota;
use sentinel_core::{EntryBuilder, base::TrafficType, config::ConfigEntity, flow};

/// A rate that no benchmark reaches.
pub(crate) const PLENTY: u32 = 1_000_000_000;

pub(crate) fn plenty() -> Quota {
    Quota::per_second(NonZeroU32::new(PLENTY).expect("it is not zero"))
}

pub(crate) fn one_an_hour() -> Quota {
    Quota::per_hour(NonZeroU32::MIN)
}

/// Starts sentinel-core with a QPS rule on each of `resources`, and with its metric log off.
pub(crate) fn start_sentinel_core(resources: &[&str]) {
    let mut config = ConfigEntity::new();
    config.config.log.metric.flush_interval_sec = 0;
    sentinel_core::init_with_config(config).expect("sentinel-core starts");
    let rule =
        |resource: &&str| flow::Rule { resource: (*resource).into(), threshold: PLENTY.into(), ..Default::default() };
    flow::load_rules(resources.iter().map(rule).map(Arc::new).collect());
}

pub(crate) fn sentinel_core_call(resource: &str) {
    EntryBuilder::new(resource.into()).with_traffic_type(TrafficType::Outbound).build().expect("it is admitted").exit();
}

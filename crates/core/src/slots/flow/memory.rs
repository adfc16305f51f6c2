//! A flow rule's `memory`. Each step between its marks has a threshold, as a tier has, and they share one count.

use std::sync::Arc;

use crate::{
    base::Nanos,
    host::MemorySampler,
    rules::{FlowRule, MemoryLimit},
};

const STEPS: u8 = 100;

#[derive(Clone)]
pub(super) struct Pressure {
    pub(super) limit: MemoryLimit,
    pub(super) sampler: Arc<MemorySampler>,
}

impl Pressure {
    /// Which of the [`thresholds`] is in force, from 1. Zero is for the rule's `count`.
    pub(super) fn step(&self, now: Nanos) -> u8 {
        let (MemoryLimit { low, high, .. }, [usage]) = (self.limit, self.sampler.read(now));
        usage.map_or(0, |usage| (((usage - low) / (high - low)).clamp(0.0, 1.0) * f64::from(STEPS)).round() as u8)
    }
}

pub(super) fn thresholds(rule: &FlowRule) -> impl Iterator<Item = f64> {
    let (most, steps) = (rule.count, f64::from(STEPS));
    let between = move |least: f64, step: f64| (most * (steps - step) + least * step) / steps;
    rule.memory.into_iter().flat_map(move |limit| (1..=STEPS).map(move |step| between(limit.count, step.into())))
}

//! Load and CPU usage, sampled once a second by whichever call needs them, so there is no thread to start or starve.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Host;
use crate::base::{Nanos, SECOND};

/// How busy the machine is. A figure that is not known refuses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SystemSample {
    /// The one-minute load average.
    pub load: Option<f64>,
    /// The share of the available CPU in use, from 0 to 1.
    pub cpu: Option<f64>,
}

type Source = Box<dyn FnMut(Nanos) -> SystemSample + Send>;

pub(crate) struct Sampler {
    fresh_until: AtomicU64,
    /// The bits of the two figures; NaN if unknown.
    figures: [AtomicU64; 2],
    source: Mutex<Source>,
}

impl Sampler {
    pub(crate) fn new(source: impl FnMut(Nanos) -> SystemSample + Send + 'static) -> Self {
        let unknown = || AtomicU64::new(f64::NAN.to_bits());
        Self { fresh_until: AtomicU64::new(0), figures: [unknown(), unknown()], source: Mutex::new(Box::new(source)) }
    }

    /// Drops the source, which may be the application's.
    pub(crate) fn close(&self) {
        let _source = std::mem::replace(&mut *self.source.lock(), Box::new(|_| SystemSample::default()));
    }

    pub(crate) fn read(&self, now: Nanos) -> SystemSample {
        let stale = || now >= self.fresh_until.load(Ordering::Acquire);
        if stale()
            && let Some(mut source) = self.source.try_lock()
            && stale()
        {
            self.fresh_until.store(now + SECOND, Ordering::Release);
            let sample = source(now);
            for (figure, value) in self.figures.iter().zip([sample.load, sample.cpu]) {
                figure.store(value.unwrap_or(f64::NAN).to_bits(), Ordering::Relaxed);
            }
        }
        let [load, cpu] = self.figures.each_ref().map(|figure| f64::from_bits(figure.load(Ordering::Relaxed)));
        SystemSample { load: (!load.is_nan()).then_some(load), cpu: (!cpu.is_nan()).then_some(cpu) }
    }
}

impl Default for Sampler {
    fn default() -> Self {
        let mut host = Host::default();
        Self::new(move |now| host.sample(now))
    }
}

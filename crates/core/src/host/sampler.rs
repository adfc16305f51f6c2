//! Figures of the host, sampled by whichever call needs them, so there is no thread to start or starve.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Host, Memory};
use crate::base::{MILLISECOND, Nanos, SECOND};

/// How busy the machine is. A figure that is not known refuses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SystemSample {
    /// The one-minute load average.
    pub load: Option<f64>,
    /// The share of the available CPU in use, from 0 to 1.
    pub cpu: Option<f64>,
}

/// The load and the CPU usage.
pub(crate) type SystemSampler = Sampler<2>;
/// The share of the memory in use.
pub(crate) type MemorySampler = Sampler<1>;

type Source<const N: usize> = Box<dyn FnMut(Nanos) -> [Option<f64>; N] + Send>;

pub(crate) struct Sampler<const N: usize> {
    interval: Nanos,
    fresh_until: AtomicU64,
    /// The bits of the figures; NaN if unknown.
    figures: [AtomicU64; N],
    source: Mutex<Source<N>>,
}

impl SystemSampler {
    pub(crate) fn new(mut source: impl FnMut(Nanos) -> SystemSample + Send + 'static) -> Self {
        let figures = |sample: SystemSample| [sample.load, sample.cpu];
        Self::every(SECOND, Box::new(move |now| figures(source(now))))
    }
}

impl MemorySampler {
    /// A second would be time enough to fill a container.
    pub(crate) fn new(mut source: impl FnMut() -> Option<f64> + Send + 'static) -> Self {
        Self::every(100 * MILLISECOND, Box::new(move |_| [source()]))
    }
}

impl<const N: usize> Sampler<N> {
    fn every(interval: Nanos, source: Source<N>) -> Self {
        let figures = [(); N].map(|()| AtomicU64::new(f64::NAN.to_bits()));
        Self { interval, fresh_until: AtomicU64::new(0), figures, source: Mutex::new(source) }
    }

    /// Drops the source, which may be the application's.
    pub(crate) fn close(&self) {
        let _source = std::mem::replace(&mut *self.source.lock(), Box::new(|_| [None; N]));
    }

    pub(crate) fn read(&self, now: Nanos) -> [Option<f64>; N] {
        let stale = || now >= self.fresh_until.load(Ordering::Acquire);
        if stale()
            && let Some(mut source) = self.source.try_lock()
            && stale()
        {
            self.fresh_until.store(now + self.interval, Ordering::Release);
            for (figure, value) in self.figures.iter().zip(source(now)) {
                figure.store(value.unwrap_or(f64::NAN).to_bits(), Ordering::Relaxed);
            }
        }
        self.figures.each_ref().map(|bits| Some(f64::from_bits(bits.load(Ordering::Relaxed))).filter(|n| !n.is_nan()))
    }
}

impl Default for SystemSampler {
    fn default() -> Self {
        let mut host = Host::default();
        Self::new(move |now| host.sample(now))
    }
}

impl Default for MemorySampler {
    fn default() -> Self {
        let mut memory = Memory::default();
        Self::new(move || memory.usage())
    }
}

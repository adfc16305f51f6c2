//! The kernel's monotonic clocks. Unlike the processor's time stamp counter, they never go back, even across a suspend.

use std::{sync::LazyLock, time::SystemTime};

use super::{Nanos, nanos};

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// The wall clock's lead over the monotonic one, when the process first asked.
    offset: Nanos,
    pub(super) tick: Nanos,
}

impl Kernel {
    pub(super) fn get() -> Self {
        static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
            let wall = nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            Kernel { offset: wall.saturating_sub(os::precise()), tick: os::tick() }
        });
        *KERNEL
    }

    pub(super) fn precise(self) -> Nanos {
        self.offset + os::precise()
    }

    #[inline]
    pub(super) fn coarse(self) -> Nanos {
        self.offset + os::coarse()
    }

    pub(super) fn cpu_time() -> Nanos {
        static CPUS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        os::cpu_time() / *CPUS as Nanos
    }
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

    use super::super::{Nanos, SECOND};

    #[inline]
    fn total(time: Timespec) -> Nanos {
        time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
    }

    pub(super) fn precise() -> Nanos {
        total(clock_gettime(ClockId::Monotonic))
    }

    #[inline]
    pub(super) fn coarse() -> Nanos {
        total(clock_gettime(ClockId::MonotonicCoarse))
    }

    pub(super) fn tick() -> Nanos {
        total(clock_getres(ClockId::MonotonicCoarse))
    }

    pub(super) fn cpu_time() -> Nanos {
        total(clock_gettime(ClockId::ProcessCPUTime))
    }
}

/// Other systems have no coarse clock on the same scale as the precise one.
#[cfg(not(target_os = "linux"))]
mod os {
    use std::{sync::LazyLock, time::Instant};

    pub(super) use precise as coarse;

    use super::{Nanos, nanos};

    pub(super) fn precise() -> Nanos {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        nanos(START.elapsed())
    }

    pub(super) fn tick() -> Nanos {
        0
    }

    pub(super) fn cpu_time() -> Nanos {
        0
    }
}

//! What threads share. Tests built with `--cfg loom` get stand-ins, through which the `models` try each interleaving.

#[cfg(all(test, loom))]
#[macro_use]
mod stand_ins;

#[cfg(all(test, loom))]
pub(crate) use {
    loom::sync::{MutexGuard, atomic::AtomicU64},
    stand_ins::{Mutex, OnceLock},
};
#[cfg(not(all(test, loom)))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::sync::{OnceLock, atomic::AtomicU64},
};

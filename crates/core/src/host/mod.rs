//! Reads how busy the machine is.

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(not(target_os = "linux"))]
mod portable;
mod sampler;
#[cfg(all(test, target_os = "linux"))]
mod tests;

#[cfg(target_os = "linux")]
use linux::Host;
#[cfg(target_os = "linux")]
use memory::Memory;
#[cfg(not(target_os = "linux"))]
use portable::{Host, Memory};
pub use sampler::SystemSample;
pub(crate) use sampler::{MemorySampler, SystemSampler};

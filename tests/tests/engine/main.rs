//! The engine, driven through its public API on a manual clock.

mod authority;
mod breakers;
mod caps;
mod clocks;
mod context;
mod endings;
mod evidence;
mod flow;
mod hooks;
mod model;
mod names;
mod nested;
mod outliers;
mod pacing;
mod params;
mod pauses;
mod priority;
mod reloads;
mod rig;
mod shadow;
mod shutdown;
mod statistics;
mod sums;
mod system;
mod threads;
mod warm_up;

//! Joins a tower-sentinel service to the dashboard of Java Sentinel. Start from [`Dashboard`].
//!
//! The service sends the dashboard a heartbeat, and the dashboard calls back on a command port to read statistics and
//! to edit rules.

mod commands;
mod dashboard;
mod heartbeat;
mod port;
mod rules;
mod statistics;

pub use dashboard::{Dashboard, DashboardError, Joined};

/// The release of Java Sentinel whose protocol is spoken. The dashboard chooses its requests by it.
const VERSION: &str = "1.8.9-rust";

//! The engine of tower-sentinel: statistics, rules and the slot chain.

pub mod rules;

pub use rules::Rules;

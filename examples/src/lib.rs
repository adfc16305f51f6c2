//! Runnable examples of tower-sentinel.

//! The axum Layer and extractor of tower-sentinel.

//! The #[sentinel_resource] attribute of tower-sentinel.

//! Tests of tower-sentinel as its users see it. Each folder under `tests/` is one test program.

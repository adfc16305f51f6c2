//! `sentinel replay`, run as a user runs it.

mod java;

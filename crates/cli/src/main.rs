//! The sentinel command: check rule files and replay traffic against them.

fn main() {}

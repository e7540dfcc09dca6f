//! The `lakelatch` command.

fn main() {}

//! The monitor: the only code at EL2.

fn main() {}

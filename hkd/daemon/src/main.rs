//! The protected daemon.

fn main() {}

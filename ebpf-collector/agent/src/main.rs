//! Loads the probes and relays the daemon's network bytes.

fn main() {}

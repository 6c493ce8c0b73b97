//! The eBPF probes.

fn main() {}

//! The monitor's core on a fake board.
//!
//! `interleavings.rs` is not named here: it runs as the library's own test, where locks are loom's.

mod board;
mod deadline;
mod designware;
mod gic;
mod guards;
mod integrity;
mod its;
mod model;
mod pci;
mod power;
mod realm;
mod server;
mod smmu_v2;
mod spaces;
mod spin_table;
mod start;
mod strict_hardware;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

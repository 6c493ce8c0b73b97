//! What recording costs under granule protection.

use anyhow::Result;
use xtask::Board;

use super::catalogue::{Class, Configuration, DEFAULT, GETPID, NATIVE, WORKLOADS};
use super::counted::compare_with;
use crate::bench::Report;

/// The board has another CPU and runs Linux at EL2, so it needs a baseline of its own.
const NATIVE_RME: Configuration = Configuration { name: "native-rme", board: Board::Rme, ..NATIVE };
const GRANULES: Configuration = Configuration { name: "granules", board: Board::Rme, ..DEFAULT };

pub fn run(report: &mut Report) -> Result<()> {
    let servers = WORKLOADS.into_iter().filter(|workload| workload.class == Class::Server);
    let servers = servers.take(if report.quick { 1 } else { usize::MAX });
    let workloads = Vec::from_iter([GETPID].into_iter().chain(servers));
    compare_with(report, NATIVE_RME, &[GRANULES], &workloads).map(drop)
}

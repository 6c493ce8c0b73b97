//! Servers whose clients run on the build machine, as the paper's ran on another computer.

use anyhow::{Result, ensure};
use xtask::command::{Run, tool};
use xtask::tools::{self, Package};
use xtask::{Guest, Machine, root};

use super::catalogue::{Class, DEFAULT, WORKLOADS, Workload};
use super::counted::compare;
use crate::bench::Report;
use crate::profile::plugin;

const FUNCTIONS: &str = "xtask/src/tasks/bench/recording/workloads.sh";
const ROUNDS: usize = 8;
const CLIENTS: &[Package] = &[
    ("curl", "curl"),
    ("libmemcached-tools", "memcslap"),
    ("redis-tools", "redis-benchmark"),
    ("sysbench", "sysbench"),
];

pub fn run(report: &mut Report) -> Result<()> {
    tools::install(CLIENTS)?;
    let servers = WORKLOADS.into_iter().filter(|workload| workload.class == Class::Server);
    let servers = servers.map(|workload| Workload {
        is_loaded_from_outside: true,
        rounds: ROUNDS,
        ..workload
    });
    let servers = Vec::from_iter(servers.take(if report.quick { 1 } else { usize::MAX }));
    compare(report, &[DEFAULT], &servers).map(drop)
}

/// Forwards a loopback port to the one in `workloads.sh`.
pub fn prepare(machine: &mut Machine) {
    (machine.admin_port, machine.forwarded_port) = (Some(0), 8080);
    plugin::idle_in_real_time(machine);
}

/// Returns what `measure` printed.
pub fn load(
    guest: &Guest,
    Workload { name, units, .. }: Workload,
    rounds: usize,
) -> Result<String> {
    let port = guest.admin_port()?;
    let job =
        guest.spawn(format!("set -e; . /tmp/workloads.sh; await_load {name} {units} {rounds}"));
    let script = format!(r#". "$0"; port={port}; load_from_outside {name} {units}"#);
    for round in 1..=rounds {
        job.wait_for(&format!("round {round} is open"))?;
        tool("bash").args(["-ec", &script]).arg(root().join(FUNCTIONS)).read()?;
        guest.run("echo >/tmp/loaded")?;
    }
    let output = job.finish();
    ensure!(output.status == Some(0), "{name} failed: {}", output.stderr);
    Ok(output.stdout)
}

//! What attestation's level 1 costs the servers: the hashes, and a policy that watches each call.

use anyhow::{Result, ensure};
use xtask::command::Run;
use xtask::{Machine, hkctl};

use super::catalogue::{Class, DEFAULT, NO_HASHES, WORKLOADS};
use super::counted::{count, overheads};
use crate::bench::Report;

const SERVERS: [&str; 5] = [
    "/usr/sbin/nginx",
    "/usr/sbin/apache2",
    // redis-server is a link to it.
    "/usr/bin/redis-check-rdb",
    "/usr/bin/memcached",
    "/usr/sbin/mariadbd",
];

pub fn run(report: &mut Report) -> Result<()> {
    let servers = WORKLOADS.into_iter().filter(|workload| workload.class == Class::Server);
    let taken = if report.quick { 1 } else { SERVERS.len() };
    let workloads = Vec::from_iter(servers.take(taken));
    let without = count(report, NO_HASHES, &workloads)?.samples;
    let hashed = count(report, DEFAULT, &workloads)?;
    overheads(report, "hashes", &without, &hashed.samples);

    let machine = &hashed.host.machine;
    watch(machine, &SERVERS[..taken])?;
    let watched = hashed.host.measure(&workloads)?;
    let is_traced = watched.iter().flat_map(|sample| &sample.stored).any(|stored| stored.edges > 0);
    ensure!(!is_traced, "a server left the policy, so its figure would be level 2's");
    overheads(report, "hashes and a policy", &without, &watched);
    Ok(())
}

/// Learns a policy for the programs from the machine's log, and installs it for later boots.
fn watch(machine: &Machine, programs: &[&str]) -> Result<()> {
    let policy = machine.state.join("policy.toml");
    let mut learn = hkctl()?;
    learn.args(["policy", "learn", "--out"]).arg(&policy);
    learn.args(programs.iter().flat_map(|program| ["--program", program]));
    learn.arg("--disk").arg(machine.log()).arg("--admin").arg(machine.admin()).read()?;

    // A counted guest's idle time passes at once, and with it a connection's time limits.
    let guest =
        Machine { icount: false, cpus: 1, admin_port: Some(0), ..machine.clone() }.boot()?;
    let mut install = hkctl()?;
    install.args(["policy", "install", "--policy"]).arg(&policy);
    install.args(["--host", &format!("127.0.0.1:{}", guest.admin_port()?)]);
    install.arg("--admin").arg(machine.admin()).read()?;
    guest.power_off()
}

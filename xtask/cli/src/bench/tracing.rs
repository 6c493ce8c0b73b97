//! What attestation's level 2 costs a traced process, in instructions.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use hk_machine::command::Run;
use hk_machine::{Machine, hkctl};

use super::Report;
use crate::profile::plugin::{self, Detail};

const REQUESTS: f64 = 2000.0;
/// Another hash makes the copy a program that no policy watches.
const PREPARE: &str = "cd /tmp; cp \"$(command -v greeter)\" watched; cp watched free; echo >>free
for _ in $(seq 2000); do echo hello; done >many; echo redirect >stray; cat stray many >both
./free <stray >out; ./watched <many >out";

pub fn run(report: &mut Report) -> Result<()> {
    let machine = Machine { cpus: 1, admin_port: Some(0), ..report.machine("host")? };
    let policy = machine.state.join("policy.toml");
    let on_disk = |words: &[&str]| -> Result<Command> {
        let mut command = hkctl()?;
        command.args(words).arg("--disk").arg(machine.log()).arg("--admin").arg(machine.admin());
        Ok(command)
    };

    // The policy is installed in one boot and measured in the next, where time is counted.
    let guest = machine.boot()?;
    guest.run(&format!("{PREPARE}\n/usr/bin/true"))?;
    let address = format!("127.0.0.1:{}", guest.admin_port()?);
    let live = |words: &[&str]| {
        let mut command = hkctl()?;
        command
            .args(words)
            .arg(&policy)
            .args(["--host", &address])
            .arg("--admin")
            .arg(machine.admin())
            .read()
    };
    live(&["policy", "learn", "--program", "/tmp/watched", "--out"])?;
    live(&["policy", "install", "--policy"])?;
    guest.power_off()?;

    let mut counted = Machine { admin_port: None, ..machine.clone() };
    plugin::attach(&mut counted, Detail::Total)?;
    let guest = counted.boot()?;
    guest.run(PREPARE)?;
    let count = |program: &str, input: &str| -> Result<f64> {
        guest.run(&format!("cd /tmp; measure it 1 sh -c './{program} <{input} >out'"))?;
        Ok(plugin::spans(&counted)?.last().context("nothing was measured")?.instructions as f64)
    };
    // The first run pays for hashing the tools.
    count("free", "many")?;
    let watched = count("watched", "many")?;
    let (free_start, traced_start) = (count("free", "stray")?, count("watched", "stray")?);
    let traced = count("watched", "both")?;
    guest.power_off()?;

    let records = on_disk(&["log", "--kind", "attest", "--format", "json"])?.read()?;
    let records: Vec<serde_json::Value> =
        records.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let start = records
        .iter()
        .rfind(|record| record["event"] == "trace_started")
        .context("nothing was traced")?;
    let edges = records
        .iter()
        .filter(|record| record["pid"] == start["target_pid"] && record["place"].is_string());
    let (edges, probes) =
        (edges.count() as f64, start["probes"].as_f64().context("no count of probes")?);
    ensure!(edges >= REQUESTS, "the trace has only {edges} edges");

    let setup = traced_start - free_start;
    report.figure("starting a trace, for each probe", setup / probes, "instructions");
    report.figure("a traced call or return", (traced - watched - setup) / edges, "instructions");
    Ok(())
}

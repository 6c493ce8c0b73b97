//! What attestation's level 2 costs a traced process, in instructions.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::command::Run;
use xtask::{Guest, Machine, hkctl};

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

    // The policy is installed in one boot and measured in the next, where time is counted.
    let guest = machine.boot()?;
    guest.run(&format!("{PREPARE}\n/usr/bin/true"))?;
    let host = Host { machine: &machine, guest: &guest };
    host.hkctl(&["policy", "learn", "--program", "/tmp/watched"])?
        .arg("--out")
        .arg(&policy)
        .read()?;
    host.hkctl(&["policy", "install"])?.arg("--policy").arg(&policy).read()?;
    guest.power_off()?;

    let mut counted = machine.clone();
    plugin::idle_in_real_time(&mut counted);
    plugin::attach(&mut counted, Detail::Total)?;
    let guest = counted.boot()?;
    guest.run(PREPARE)?;
    let host = Host { machine: &counted, guest: &guest };
    let count = |program: &str, input: &str| host.count(&format!("./{program} <{input} >out"));
    // The first run pays for hashing the tools.
    count("free", "many")?;
    let watched = count("watched", "many")?;
    let (free_start, traced_start) = (count("free", "stray")?, count("watched", "stray")?);
    let traced = count("watched", "both")?;
    let records = host.hkctl(&["log", "--kind", "attest", "--format", "json"])?.read()?;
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

    scale(&host, report)?;
    granularities(&host, report)?;
    guest.power_off()
}

/// The paper's table II: what tracing every branch adds to a loop, as its rounds grow longer.
fn scale(host: &Host, report: &mut Report) -> Result<()> {
    const TRACED_ROUNDS: u32 = 5000;
    let factors = if report.quick { &[10][..] } else { &[1, 10, 100, 1000, 10_000] };
    let cases = ["calls", "adds"].map(|case| factors.iter().map(move |&factor| (case, factor)));
    let cases = Vec::from_iter(cases.into_iter().flatten());
    let each_round = |rounds: fn(u32) -> u32| -> Result<Vec<f64>> {
        let idle = host.ask("echo nothing", 1)?;
        let cost = |&(case, factor): &(&str, u32)| {
            let all = host.ask(&format!("echo {case} {} {factor}", rounds(factor)), 1)?;
            Ok((all - idle) / f64::from(rounds(factor)))
        };
        cases.iter().map(cost).collect()
    };
    let pid = host.start_server()?;
    let free = each_round(|factor| 100_000_000 / (factor + 3))?;
    host.trace(&pid, &["--granularity", "branches"])?;
    let traced = each_round(|_| TRACED_ROUNDS)?;
    for (((case, factor), free), traced) in cases.iter().zip(free).zip(traced) {
        report.figure(format!("{case}, factor {factor}, a round"), free, "instructions");
        report.figure(format!("{case}, factor {factor}, added"), traced / free - 1.0, "times");
    }
    host.stop_server()
}

/// The paper's table III: what a request costs at each granularity.
fn granularities(host: &Host, report: &mut Report) -> Result<()> {
    const LOOPS: u32 = 200;
    let request = || -> Result<f64> {
        let [one, many] = [1, 1 + LOOPS].map(|n| host.ask(&format!("yes loop | head -n {n}"), n));
        Ok((many? - one?) / f64::from(LOOPS))
    };
    for (name, flags) in [
        ("untraced", &[][..]),
        ("calls", &["--granularity", "calls"]),
        ("indirect", &["--granularity", "indirect"]),
        ("branches", &["--granularity", "branches"]),
        ("calls, with libc", &["--granularity", "calls", "--library", "libc.so"]),
        ("branches, with libc", &["--granularity", "branches", "--library", "libc.so"]),
    ]
    .into_iter()
    .take(if report.quick { 2 } else { usize::MAX })
    {
        let pid = host.start_server()?;
        if !flags.is_empty() {
            report.figure(format!("{name}, probes"), host.trace(&pid, flags)?, "probes");
        }
        report.figure(format!("{name}, a request"), request()?, "instructions");
        host.stop_server()?;
    }
    Ok(())
}

struct Host<'a> {
    machine: &'a Machine,
    guest: &'a Guest,
}

impl Host<'_> {
    fn hkctl(&self, words: &[&str]) -> Result<Command> {
        let mut command = hkctl()?;
        command.args(words).args(["--host", &format!("127.0.0.1:{}", self.guest.admin_port()?)]);
        command.arg("--admin").arg(self.machine.admin());
        Ok(command)
    }

    fn count(&self, script: &str) -> Result<f64> {
        self.guest.run(&format!("cd /tmp; measure it 1 sh -c '{script}'"))?;
        Ok(plugin::spans(self.machine)?.last().context("nothing was measured")?.instructions as f64)
    }

    /// Starts `tests/guest/branches.c`, and returns its pid.
    fn start_server(&self) -> Result<String> {
        let script = "cd /tmp; mkfifo asked answered; branches <>asked 1<>answered 2>&1 & echo $!";
        let pid = self.guest.run(script)?;
        self.ask("yes loop | head -n 1", 1)?;
        Ok(pid.trim().into())
    }

    fn stop_server(&self) -> Result<()> {
        self.guest.run("cd /tmp; echo quit >asked; rm asked answered").map(drop)
    }

    /// Counts the requests that a command prints.
    fn ask(&self, command: &str, requests: u32) -> Result<f64> {
        self.count(&format!("{command} >asked; head -n {requests} answered"))
    }

    /// Returns how many probes the trace has, once they are all in.
    fn trace(&self, pid: &str, flags: &[&str]) -> Result<f64> {
        let order = ["policy", "trace", pid, "--seconds", "600", "--edges", "10000000"];
        self.hkctl(&order)?.args(flags).read()?;
        let mut log = hkctl()?;
        log.args(["log", "--format", "json", "--event", "trace_started,trace_refused", "--disk"]);
        log.arg(self.machine.log()).arg("--admin").arg(self.machine.admin());
        log.args(["--boot", "2", "--where", &format!("target_pid = {pid}")]);
        loop {
            if let Some(line) = log.read()?.lines().next() {
                let record: serde_json::Value = serde_json::from_str(line)?;
                return record["probes"].as_f64().with_context(|| format!("no trace: {line}"));
            }
            ensure!(!self.guest.has_ended(), "the guest ended before the trace began");
            thread::sleep(Duration::from_secs(2));
        }
    }
}

//! HardLog's retrieval: a live host gives up a gibibyte while it records 100,000 calls a second,
//! and a search reads only a part of a log.
//!
//! No figure depends on how fast `hkctl` is, so its development build serves.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use xtask::command::{Run, progress, tool};
use xtask::simulated::{self, Boot};
use xtask::{Guest, Machine, hkctl};

use super::Report;
use super::recording::counted::percentile;
use super::recording::stored;
use crate::profile::plugin::{self, Detail};

const MIB: f64 = (1 << 20) as f64;

/// A host whose disk already has one simulated boot of a busy server.
struct Host {
    machine: Machine,
    boot: Boot,
    /// Of that boot, as stored.
    bytes: u64,
}

impl Host {
    fn new(report: &mut Report, records: u64) -> Result<Self> {
        let machine = Machine { cpus: 1, admin_port: Some(0), ..report.machine("host")? };
        let records = if report.quick { 1_000_000 } else { records };
        let boot = Boot { records, has_intruder: true, ..Boot::default() };
        progress(format_args!("Simulating {records} records"));
        simulated::provision_host(&machine.log(), &machine.admin(), &machine.name, records)?;
        boot.record(&machine.log())?;
        let bytes = stored::open(&machine)?.contents().end;
        report.figure("the log", bytes as f64 / MIB, "MiB");
        Ok(Self { machine, boot, bytes })
    }

    /// It runs in the machine's folder.
    fn hkctl(&self, words: &str) -> Result<Command> {
        let mut command = hkctl()?;
        command.current_dir(&self.machine.state).args(words.split(' ')).args(["--admin", "admin"]);
        Ok(command)
    }
}

/// What a fetch of the whole log does to the host's recording.
pub fn fetch(report: &mut Report) -> Result<()> {
    // As stored, these are a little over 1 GiB.
    let mut host = Host::new(report, 75_000_000)?;
    plugin::attach(&mut host.machine, Detail::Total)?;
    let guest = host.machine.boot()?;
    let port = guest.admin_port()?;
    let mut fetch =
        host.hkctl(&format!("fetch --no-index --host 127.0.0.1:{port} --archive logs"))?;
    let alone = beside_calls(&guest, || guest.run("sleep 3").map(drop))?;
    progress("Fetching");
    let fetching = beside_calls(&guest, || fetch.read().map(drop))?;
    guest.power_off()?;

    let (spans, stored) =
        (plugin::spans(&host.machine)?, stored::read_from(&host.machine, host.bytes)?);
    ensure!(spans.len() == 2 && stored.len() == 2, "the two runs did not leave two spans");
    for ((name, calls), mut stored) in
        [("alone", alone), ("in a fetch", fetching)].into_iter().zip(stored)
    {
        ensure!(stored.getpids as f64 >= calls.count, "the log lacks calls made {name}");
        stored.waits.sort_unstable();
        report.figure(format!("{name}, recorded"), calls.count / calls.nanos * 1e9, "calls/s");
        report.figure(format!("{name}, a call"), calls.busy_nanos / calls.count, "ns");
        for (label, percent) in [("99.9%", 99.9), ("longest", 100.0)] {
            let wait = percentile(&stored.waits, percent);
            report.figure(format!("{name}, event to seal, {label}"), wait, "µs");
        }
    }
    let recording = spans[0].instructions as f64 / alone.count * fetching.count;
    let giving = (spans[1].instructions as f64 - recording) / host.bytes as f64;
    report.figure("giving up a byte", giving, "instructions");
    report.figure("the fetch, in the guest's time", fetching.nanos / 1e9, "s");
    Ok(fs::remove_dir_all(&host.machine.state)?)
}

/// How much of a log a search for a span of time or for a process reads.
pub fn bytes_read(report: &mut Report) -> Result<()> {
    let host = Host::new(report, 10_000_000)?;
    let share = |bytes: f64| 100.0 * bytes / host.bytes as f64;
    let middle = host.boot.start + host.boot.seconds() as i64 / 2;
    let ten_seconds = format!("log --since @{middle} --until @{}", middle + 9);

    let guest = host.machine.boot()?;
    let mut search =
        host.hkctl(&format!("{ten_seconds} --host 127.0.0.1:{}", guest.admin_port()?))?;
    let found = search.read()?.lines().count();
    ensure!(found > 0, "the ten seconds have no record");
    let sent = guest.run("cat /sys/class/net/e*/statistics/tx_bytes")?.trim().parse()?;
    guest.power_off()?;
    let of_records = 100.0 * found as f64 / host.boot.records as f64;
    report.figure("ten seconds", of_records, "% of the records");
    report.figure("ten seconds, from the host", share(sent), "% of the log read");

    host.hkctl("fetch --disk log.img --archive logs")?.read()?;
    let by_program =
        format!("log --archive logs --format json --exe {}", simulated::INTRUDER_PROGRAM);
    let last = host.hkctl(&by_program)?.read()?.lines().last().map(String::from);
    let record: serde_json::Value = serde_json::from_str(&last.context("no intruder is found")?)?;
    let by_pid = format!("log --pid {}", record["pid"]);
    for (name, words) in [
        ("ten seconds, from the archive", format!("{ten_seconds} --archive logs")),
        ("a process, from the archive", format!("{by_pid} --archive logs")),
        ("a process, from the disk", format!("{by_pid} --disk log.img")),
    ] {
        report.figure(name, share(bytes_read_by(&host.hkctl(&words)?)?), "% of the log read");
    }
    Ok(fs::remove_dir_all(&host.machine.state)?)
}

#[derive(Clone, Copy)]
struct Calls {
    count: f64,
    /// In the guest's time: those in the calls, and all.
    busy_nanos: f64,
    nanos: f64,
}

/// Acts while the guest makes its calls, as one span. They also keep its counted clock from
/// skipping ahead and timing the client out.
fn beside_calls(guest: &Guest, act: impl FnOnce() -> Result<()>) -> Result<Calls> {
    let job = guest.spawn("measure calls 1 pace-calls /tmp/paced");
    guest.run("until [ -s /tmp/paced ]; do sleep 0.1; done")?;
    act()?;
    guest.run("kill $(head -n 1 /tmp/paced)")?;
    let output = job.finish();
    ensure!(output.status == Some(0), "the calls failed: {}", output.stderr);
    let said = guest.run("tail -n 1 /tmp/paced; rm /tmp/paced")?;
    let numbers = said.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [count, busy_nanos, nanos] = numbers[..] else { bail!("the calls said {said:?}") };
    Ok(Calls { count, busy_nanos, nanos })
}

/// From all files. Linux adds a child's count to that of the shell which waits for it.
fn bytes_read_by(command: &Command) -> Result<f64> {
    let mut shell = tool("bash");
    shell.current_dir(command.get_current_dir().context("the command has no folder")?);
    shell.args(["-ec", r#""$@" >/dev/null; sed -n 's/^rchar: //p' /proc/$$/io; :"#, "bash"]);
    Ok(shell.arg(command.get_program()).args(command.get_args()).read()?.trim().parse()?)
}

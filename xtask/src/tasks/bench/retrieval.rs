//! HardLog's retrieval: a live host gives up a gibibyte while it records 100,000 calls a second,
//! and a search reads a part of that.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use xtask::command::{Run, progress, tool};
use xtask::simulated::{self, Boot};
use xtask::{Guest, Machine, Part};

use super::Report;
use super::recording::counted::percentile;
use super::recording::stored;
use crate::profile::plugin::{self, Detail};

const MIB: f64 = (1 << 20) as f64;

pub fn run(report: &mut Report) -> Result<()> {
    if report.quick {
        return measure(report, "tiny", 1_000_000);
    }
    // As stored, the second is a little over 1 GiB.
    measure(report, "small", 10_000_000)?;
    measure(report, "large", 78_000_000)
}

fn measure(report: &mut Report, size: &str, records: u64) -> Result<()> {
    let mut machine = Machine { admin_port: Some(0), ..report.machine(size)? };
    let mut figure =
        |name: &str, value, unit| report.figure(format!("{size}, {name}"), value, unit);
    let boot = Boot { records, has_intruder: true, ..Boot::default() };
    progress(format_args!("Simulating {records} records"));
    simulated::provision_host(&machine.log(), &machine.admin(), &machine.name, records)?;
    boot.record(&machine.log())?;
    let simulated_bytes = stored::open(&machine)?.contents().end;
    figure("the log", simulated_bytes as f64 / MIB, "MiB");

    plugin::attach(&mut machine, Detail::Total)?;
    let guest = machine.boot()?;
    let (address, archive) =
        (format!("127.0.0.1:{}", guest.admin_port()?), machine.state.join("logs"));
    let hkctl = |words: &[&str], source: &str| -> Result<Command> {
        let mut command = Command::new(Part::ReleaseHkctl.get()?);
        command.args(words).arg("--admin").arg(machine.admin());
        match source {
            "host" => command.args(["--host", &address]),
            "disk" => command.arg("--disk").arg(machine.log()),
            _ => command.arg("--archive").arg(&archive),
        };
        Ok(command)
    };
    let share = |bytes: f64| 100.0 * bytes / simulated_bytes as f64;

    let mut fetch = hkctl(&["fetch", "--no-index"], "host")?;
    fetch.arg("--archive").arg(&archive);
    let alone = beside_calls(&guest, || guest.run("sleep 3").map(drop))?;
    let fetching = beside_calls(&guest, || fetch.read().map(drop))?;

    let middle = boot.start + boot.seconds() as i64 / 2;
    let [since, until] = [middle, middle + 9].map(|second| format!("@{second}"));
    let ten_seconds = ["log", "--since", &since, "--until", &until];
    let sent = || -> Result<f64> {
        Ok(guest.run("cat /sys/class/net/e*/statistics/tx_bytes")?.trim().parse()?)
    };
    let before = sent()?;
    let (mut search, mut found) = (hkctl(&ten_seconds, "host")?, 0);
    beside_calls(&guest, || search.read().map(|said| found = said.lines().count()))?;
    ensure!(found > 0, "the ten seconds have no record");
    figure("ten seconds, from the host", share(sent()? - before), "% of the log read");
    figure("ten seconds", 100.0 * found as f64 / records as f64, "% of the records");
    guest.power_off()?;

    let (spans, stored) = (plugin::spans(&machine)?, stored::read_from(&machine, simulated_bytes)?);
    ensure!(spans.len() == 3 && stored.len() == 3, "the three runs did not leave three spans");
    for ((name, calls), mut stored) in
        [("alone", alone), ("in a fetch", fetching)].into_iter().zip(stored)
    {
        ensure!(stored.getpids as f64 >= calls.count, "the log lacks calls made {name}");
        stored.waits.sort_unstable();
        figure(&format!("{name}, recorded"), calls.count / calls.nanos * 1e9, "calls/s");
        figure(&format!("{name}, a call"), calls.busy_nanos / calls.count, "ns");
        for (label, percent) in [("99.9%", 99.9), ("longest", 100.0)] {
            let wait = percentile(&stored.waits, percent);
            figure(&format!("{name}, event to seal, {label}"), wait, "µs");
        }
    }
    let recording = spans[0].instructions as f64 / alone.count * fetching.count;
    let giving = (spans[1].instructions as f64 - recording) / simulated_bytes as f64;
    figure("giving up a byte", giving, "instructions");

    hkctl(&["index"], "archive")?.read()?;
    let by_program = ["log", "--format", "json", "--exe", simulated::INTRUDER_PROGRAM];
    let last = hkctl(&by_program, "archive")?.read()?.lines().last().map(String::from);
    let record: serde_json::Value = serde_json::from_str(&last.context("no intruder is found")?)?;
    let by_pid = ["log", "--pid", &record["pid"].to_string()];
    for (name, words, source) in [
        ("ten seconds, from the archive", &ten_seconds[..], "archive"),
        ("a process, from the archive", &by_pid, "archive"),
        ("a process, from the disk", &by_pid, "disk"),
    ] {
        figure(name, share(bytes_read(&hkctl(words, source)?)?), "% of the log read");
    }
    Ok(fs::remove_dir_all(&machine.state)?)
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
fn bytes_read(command: &Command) -> Result<f64> {
    let mut shell = tool("bash");
    shell.args(["-ec", r#""$@" >/dev/null; sed -n 's/^rchar: //p' /proc/$$/io; :"#, "bash"]);
    Ok(shell.arg(command.get_program()).args(command.get_args()).read()?.trim().parse()?)
}

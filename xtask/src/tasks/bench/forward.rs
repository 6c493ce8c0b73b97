//! The forwarder: how soon an event is an alert, and what a fleet costs it.

use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use hk_record::{Body, Encoder, Text};
use xtask::{Machine, Part};

use super::Report;
use super::simulated::{Site, bodies, cpu_seconds, peak_mebibytes};

const RULES: &str = "\
title: Probe
level: high
logsource: {product: linux, category: process_creation}
detection: {probe: {CommandLine|startswith: /bin/true probe}, condition: probe}
---
title: Probe line
level: high
logsource: {product: linux}
detection: {words: [probe], condition: words}
";

/// `hkctl forward` with the built-in rules and [`RULES`], until this is dropped.
struct Forwarder {
    process: Child,
    /// Its alerts come here, by syslog.
    alerts: UdpSocket,
}

impl Forwarder {
    /// `folder` has `admin`. It feeds a SIEM's selection to a file too.
    fn start(report: &Report, folder: &Path, hosts: &str) -> Result<Self> {
        let alerts = UdpSocket::bind("127.0.0.1:0")?;
        alerts.set_read_timeout(Some(Duration::from_secs(120)))?;
        let settings = format!(
            "hosts = 'hosts'\nadmin = 'admin'\narchive = 'logs'\n\
             [destination.alerts]\nalerts = 'udp://{}'\nrules = 'probe.yml'\nbuiltin = true\n\
             [destination.siem]\njson = 'siem.jsonl'\nselect = 'siem'\nschema = 'ecs'",
            alerts.local_addr()?
        );
        for (name, text) in [("forward.toml", &*settings), ("hosts", hosts), ("probe.yml", RULES)] {
            fs::write(folder.join(name), text)?;
        }
        let mut forward = Command::new(hkctl(report).get()?);
        forward.current_dir(folder).args(["forward", "--config", "forward.toml"]);
        Ok(Self { process: forward.spawn()?, alerts })
    }

    /// From before `cause` runs until an alert has this text.
    fn time(&self, text: &str, cause: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (start, mut message) = (Instant::now(), [0; 8192]);
        cause()?;
        loop {
            let len = self.alerts.recv(&mut message).context("no alert came")?;
            if String::from_utf8_lossy(&message[..len]).contains(text) {
                return Ok(start.elapsed().as_secs_f64());
            }
        }
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        _ = self.process.kill().and(self.process.wait());
    }
}

fn hkctl(report: &Report) -> Part {
    if report.quick { Part::Hkctl } else { Part::ReleaseHkctl }
}

/// Spreads the probes over the forwarder's period.
fn pause(probe: usize) {
    thread::sleep(Duration::from_millis(probe as u64 * 317 % 750));
}

fn latencies(report: &mut Report, name: &str, mut seconds: Vec<f64>) {
    seconds.sort_by(f64::total_cmp);
    report.figure(format!("{name}, event to alert, median"), seconds[seconds.len() / 2], "s");
    report.figure(format!("{name}, event to alert, longest"), seconds[seconds.len() - 1], "s");
}

/// From the order to run a program in a real guest, to its alert at a syslog server.
pub fn alerts(report: &mut Report) -> Result<()> {
    hkctl(report).get()?;
    let machine = Machine { cpus: 1, admin_port: Some(0), ..report.machine("host")? };
    let guest = machine.boot()?;
    let host = format!("127.0.0.1:{}", guest.admin_port()?);
    let forwarder = Forwarder::start(report, &machine.state, &host)?;
    let count = if report.quick { 2 } else { 40 };
    for (name, load) in
        [("idle", ":"), ("busy", "while :; do repeat-call open 500; sleep 0.1; done")]
    {
        let _load = guest.spawn(load);
        let probe = |number| {
            pause(number);
            let command = format!("/bin/true probe {name} {number} end");
            forwarder.time(&command, || guest.run(&command).map(drop))
        };
        // The first waits for the connection, and for the boot's records.
        let seconds = (0..=count).map(probe).collect::<Result<Vec<_>>>()?;
        latencies(report, &format!("{name} guest"), seconds[1..].into());
    }
    guest.cut_power();
    Ok(())
}

/// One forwarder follows simulated hosts, each of which seals once a second.
pub fn fleet(report: &mut Report) -> Result<()> {
    hkctl(report).get()?;
    let [few, many] = if report.quick { [5, 10] } else { [100, 1000] };
    fleet_of(report, few, report.folder("site")?, "on disk")?;
    // One disk cannot flush for a thousand hosts' stores and for their archives too.
    let memory = tempfile::tempdir_in("/dev/shm")?;
    fleet_of(report, many, memory.path().into(), "in RAM")
}

fn fleet_of(report: &mut Report, count: usize, folder: PathBuf, kept: &str) -> Result<()> {
    let (site, recorder, mut hosts) = Site::start(report, folder, &vec![64 << 20; count])?;
    let list = (0..count).map(|number| format!("host{number}={}\n", recorder.admin));
    let forwarder = Forwarder::start(report, &site.folder, &String::from_iter(list))?;
    let (bodies, id) = (bodies(), forwarder.process.id());
    let hosts = std::sync::Mutex::new(&mut hosts);
    let send = |number: usize, bodies: &[Vec<u8>]| {
        let mut hosts = hosts.lock().expect("a sender panicked");
        hosts[number].send(bodies, 1, false)
    };
    let probe = |number: usize| {
        pause(number);
        let line = format!("probe {number} end");
        let message =
            Body::Message { file: 0, text: Text { pieces: line.as_bytes().into(), flags: 0 } };
        let body = Encoder::default().push(0, Body::Start).push(0, message).take();
        forwarder.time(&line, || send(number, &[body]))
    };
    let probes = if report.quick { 2 } else { 20 };
    let measure = || {
        // Each host's first alert comes at once, and these wait until all hosts are connected.
        (count - 3..count).try_for_each(|number| probe(number).map(drop))?;
        let (start, cpu) = (Instant::now(), cpu_seconds(id)?);
        let seconds = (0..probes).map(probe).collect::<Result<Vec<_>>>()?;
        anyhow::Ok((seconds, (cpu_seconds(id)? - cpu) / start.elapsed().as_secs_f64()))
    };
    let (seconds, cores) = thread::scope(|scope| {
        let measuring = scope.spawn(measure);
        while !measuring.is_finished() {
            let start = Instant::now();
            for number in 0..count {
                let due = Duration::from_secs(1).mul_f64(number as f64 / count as f64);
                thread::sleep(due.saturating_sub(start.elapsed()));
                send(number, &bodies)?;
            }
        }
        measuring.join().expect("the probes panicked")
    })?;
    let name = format!("{count} hosts, {kept}");
    latencies(report, &name, seconds);
    report.figure(format!("{name}, CPU"), cores, "cores");
    report.figure(format!("{name}, peak memory"), peak_mebibytes(id)?.round(), "MiB");
    let archived = fs::read_dir(site.folder.join("logs"))?.flatten();
    ensure!(
        archived.filter(|it| it.path().is_symlink()).count() == count,
        "a host is not followed"
    );
    drop((forwarder, recorder));
    Ok(fs::remove_dir_all(&site.folder)?)
}

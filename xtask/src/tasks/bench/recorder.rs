//! The external recorder: what it costs a host, and how much one of its cores takes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use hk_wire::link::{MAX_RUN_BYTES, WINDOW_BYTES};
use xtask::command::{Run, tool};
use xtask::{Mode, hkctl};

use super::Report;
use super::recording::catalogue::{self, Class, Configuration, DEFAULT, NATIVE, NGINX, WORKLOADS};
use super::recording::counted::{count, overheads, storage};
use super::simulated::{EVENTS_A_SEAL, Simulated, Site, bodies, cpu_seconds, peak_mebibytes};

const EXTERNAL: Configuration = Configuration {
    name: "external",
    recorder: catalogue::Recorder::Ours(Mode::External),
    ..DEFAULT
};

/// A simulated host seals as often as a real one does by default, and so makes 6,000 events a second.
const SEAL_PERIOD: Duration = Duration::from_millis(10);
const PROBE_PERIOD: Duration = Duration::from_millis(5);

/// The servers' overhead, beside the monitor's.
pub fn overhead(report: &mut Report) -> Result<()> {
    let servers = WORKLOADS
        .into_iter()
        .filter(|it| it.class == Class::Server && (!report.quick || *it == NGINX));
    let servers = Vec::from_iter(servers);
    let native = count(report, NATIVE, &servers)?.samples;
    let monitor = count(report, DEFAULT, &servers)?;
    let external = count(report, EXTERNAL, &servers)?;
    storage(report, EXTERNAL.name, &external.samples);
    let [monitor, external] = [monitor, external].map(|run| {
        overheads(report, run.host.configuration.name, &native, &run.samples);
        let ratios =
            run.samples.iter().zip(&native).map(|(it, base)| it.instructions / base.instructions);
        ratios.product::<f64>().powf(1.0 / native.len() as f64) - 1.0
    });
    report.figure("external, servers, mean", external / monitor, "times the monitor's");
    Ok(())
}

/// Sends each host's seals as they fall due, however far behind this thread is. Returns how many
/// messages that took.
fn offer(hosts: &mut [Simulated], bodies: &[Vec<u8>], time: Duration) -> Result<u64> {
    let (start, before, mut messages) =
        (Instant::now(), hosts.first().map_or(0, |host| host.sealed), 0);
    let (all, count) = ((time.as_nanos() / SEAL_PERIOD.as_nanos()) as u64, hosts.len() as u32);
    while hosts.iter().any(|host| host.sealed < before + all) {
        for (host, place) in hosts.iter_mut().zip(0..) {
            let elapsed = start.elapsed() + SEAL_PERIOD * place / count;
            let due = ((elapsed.as_nanos() / SEAL_PERIOD.as_nanos()) as u64).min(all);
            if let seals @ 1.. = (before + due - host.sealed).min(256) {
                let asks = host.asked.elapsed() >= Duration::from_secs(1);
                if asks {
                    host.asked = Instant::now();
                    while host.listen()?.is_some() {}
                }
                host.send(bodies, seals, asks)?;
                messages += 1;
            }
        }
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(time.saturating_sub(start.elapsed()));
    Ok(messages)
}

/// Sends as fast as the window allows.
fn flood(host: &mut Simulated, bodies: &[Vec<u8>], is_over: &AtomicBool) -> Result<()> {
    let largest =
        bodies.iter().map(|body| hk_abi::seal::stored_bytes(body.len())).max().unwrap_or(1);
    let (seals, window) = ((MAX_RUN_BYTES / largest) as u64, (WINDOW_BYTES / largest) as u64);
    while !is_over.load(Relaxed) {
        let has_room = host.sealed + seals <= host.progress.map_or(0, |it| it.durable) + window;
        if !has_room {
            thread::sleep(Duration::from_millis(2));
        }
        host.send_and_wait(bodies, if has_room { seals } else { 0 })?;
    }
    Ok(())
}

/// From a seal to its acknowledgement, in microseconds and sorted.
fn probe(host: &mut Simulated, bodies: &[Vec<u8>], is_over: &AtomicBool) -> Result<Vec<f64>> {
    let mut waits = Vec::new();
    while waits.is_empty() || !is_over.load(Relaxed) {
        let start = Instant::now();
        host.send_and_wait(bodies, 1)?;
        waits.push(start.elapsed().as_secs_f64() * 1e6);
        ensure!(
            host.progress.is_some_and(|it| it.acknowledged == host.sealed),
            "a seal is not acknowledged"
        );
        thread::sleep(PROBE_PERIOD);
    }
    waits.sort_by(f64::total_cmp);
    Ok(waits)
}

/// The real recorder on one core, under simulated hosts on the loopback.
pub fn capacity(report: &mut Report) -> Result<()> {
    let (count, time) =
        if report.quick { (20, Duration::from_secs(1)) } else { (1000, Duration::from_secs(20)) };
    let sizes = [16 << 30, 1 << 30].into_iter().chain(std::iter::repeat_n(64 << 20, count));
    let (site, recorder, mut hosts) =
        Site::start(report, report.folder("site")?, &Vec::from_iter(sizes))?;
    let bodies = bodies();
    tool("taskset")
        .args(["--all-tasks", "--pid", "--cpu-list", "0", &recorder.id().to_string()])
        .read()?;
    let [flooder, prober, fleet @ ..] = &mut hosts[..] else {
        unreachable!("there are two more than the fleet")
    };
    fleet.iter().try_for_each(|host| host.connection.stream.set_nonblocking(true))?;
    let bytes = bodies.iter().map(Vec::len).sum::<usize>() as f64 / bodies.len() as f64;
    report.figure("a simulated event", bytes / EVENTS_A_SEAL as f64, "bytes");

    // Each phase has its name, how many of the fleet send, and whether one more host floods.
    let phases = [
        ("alone", 0, false),
        ("beside a flood", 0, true),
        ("fleet", count, false),
        ("fleet and flood", count, true),
    ];
    for (name, senders, floods) in phases {
        for host in fleet.iter_mut().chain([&mut *flooder]) {
            host.send(&bodies, 0, false)?;
        }
        let time = if senders == 0 { time / 3 } else { time };
        let sealed = |fleet: &[Simulated]| fleet.iter().map(|host| host.sealed).sum::<u64>();
        let (start, cpu, before) =
            (Instant::now(), cpu_seconds(recorder.id())?, [sealed(fleet), flooder.sealed]);
        let is_over = AtomicBool::new(false);
        let (messages, waits) = thread::scope(|scope| {
            let flooding = floods.then(|| scope.spawn(|| flood(flooder, &bodies, &is_over)));
            let probing = scope.spawn(|| probe(prober, &bodies, &is_over));
            let messages = offer(&mut fleet[..senders], &bodies, time);
            is_over.store(true, Relaxed);
            flooding.map(|thread| thread.join().expect("the flood panicked")).transpose()?;
            anyhow::Ok((messages?, probing.join().expect("the probe panicked")?))
        })?;
        // The phase lasts until the recorder has taken all that was offered.
        for host in &mut fleet[..senders] {
            host.send(&bodies, 0, true)?;
        }
        for host in &mut fleet[..senders] {
            while host.progress.is_none_or(|it| it.acknowledged < host.sealed) {
                host.connection.flush()?;
                host.listen()?.is_none().then(|| thread::sleep(Duration::from_millis(1)));
            }
        }
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds(recorder.id())? - cpu);
        let seals = [sealed(fleet) - before[0], flooder.sealed - before[1]];
        let [fleets, floods] = seals.map(|seals| (seals * EVENTS_A_SEAL) as f64 / 1e6);
        for (label, share) in [("median", 0.5), ("99%", 0.99)] {
            let wait = waits[((waits.len() - 1) as f64 * share) as usize];
            report.figure(format!("{name}, seal to acknowledgement, {label}"), wait.round(), "µs");
        }
        if senders > 0 {
            report.figure(
                format!("{name}, {senders} hosts"),
                fleets / seconds,
                "million events a second",
            );
            report.figure(
                format!("{name}, a message has"),
                seals[0] as f64 / messages as f64,
                "seals",
            );
        }
        if floods > 0.0 {
            report.figure(
                format!("{name}, the flood"),
                floods / seconds,
                "million events a second",
            );
        }
        if fleets + floods > 0.0 {
            report.figure(
                format!("{name}, all"),
                (fleets + floods) / cpu,
                "million events a CPU second",
            );
        }
    }
    report.figure("the recorder's peak memory", peak_mebibytes(recorder.id())?.round(), "MiB");
    hosts.iter_mut().try_for_each(Simulated::end)?;

    let (last, mut log) = (hosts.len() - 1, hkctl()?);
    log.args(["log", "--kind", "syscall", "--admin"]).arg(site.folder.join("admin"));
    let stored =
        log.arg("--host").arg(format!("host{last}={}", recorder.admin)).read()?.lines().count();
    let sent = hosts[last].sealed * EVENTS_A_SEAL;
    ensure!(stored as u64 == sent, "a host's log has {stored} of its {sent} events");
    drop(recorder);
    Ok(fs::remove_dir_all(site.folder)?)
}

//! The external recorder: what it costs a host, and how much one of its cores takes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result, ensure};
use hk_abi::seal::{ALIGN, Kind, Method, Origin, SealHeader};
use hk_evidence::provision::{Target, provision};
use hk_machine::command::{Run, progress, tool};
use hk_machine::recorder::{Installation, Recorder};
use hk_machine::{Mode, Part, hkctl};
use hk_record::{Body, Call, Encoder};
use hk_uplink::{Connection, Enrolment};
use hk_wire::link::{
    End, FromHost, FromRecorder, Hello, MAX_RUN_BYTES, Progress, Pulse, WINDOW_BYTES,
};
use zerocopy::IntoBytes;

use super::Report;
use super::recording::catalogue::{self, Class, Configuration, DEFAULT, NATIVE, NGINX, WORKLOADS};
use super::recording::counted::{count, overheads, storage};

const EXTERNAL: Configuration = Configuration {
    name: "external",
    recorder: catalogue::Recorder::Ours(Mode::External),
    settings: "",
};

/// A simulated host seals as often as a real one does by default, and makes 5,000 events a second.
const SEAL_PERIOD: Duration = Duration::from_millis(10);
/// With a thousand hosts, that is 6 million events a second.
const EVENTS_A_SEAL: u64 = 60;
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

/// Seals' bytes like a web server's. No segment holds one twice, so they compress no better than real ones.
fn bodies() -> Vec<Vec<u8>> {
    const NUMBERS: [u32; 5] = [22, 207, 56, 66, 57];
    let mut state = 1u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % below
    };
    let body = |_| {
        let (mut encoder, mut time) = (Encoder::default(), 0);
        encoder.push(time, Body::Start).push(time, Body::Switch { tid: 1 });
        for &number in NUMBERS.iter().cycle().take(EVENTS_A_SEAL as usize) {
            let call = Call { number, arm32: false };
            let args = [random(64), 0xffff_8000_0000 + 4096 * random(8), random(2000), 0, 0, 0];
            time += 100_000 + random(100_000);
            encoder.push(time, Body::Enter { call, args, file: None });
            encoder
                .push(time + random(50_000), Body::Exit { call, ret: args[2] as i64, file: None });
        }
        encoder.take()
    };
    (0..4096).map(body).collect()
}

struct Simulated {
    connection: Connection,
    booted: Instant,
    /// Where it starts in the bodies.
    first_body: usize,
    sealed: u64,
    position: u64,
    progress: Option<Progress>,
    asked: Instant,
}

impl Simulated {
    fn connect(folder: &Path, first_body: usize) -> Result<Self> {
        let ((Enrolment { host, terms, .. }, mut connection), booted) =
            (Enrolment::connect(folder)?, Instant::now());
        let settings = hk_store::sha256(&[terms.settings.as_bytes()]);
        connection.send(&FromHost::Hello(Hello {
            host,
            boot: [1; 16],
            is_past: false,
            now: 0,
            sent: 0,
            settings,
        }))?;
        let mut this = Self {
            connection,
            booted,
            first_body,
            sealed: 0,
            position: 0,
            progress: None,
            asked: booted,
        };
        while this.progress.is_none() {
            this.listen()?;
        }
        Ok(this)
    }

    fn listen(&mut self) -> Result<Option<FromRecorder>> {
        let message = self.connection.receive()?;
        if let Some(FromRecorder::Progress(progress)) = message {
            self.progress = Some(progress);
        }
        Ok(message)
    }

    fn send(&mut self, bodies: &[Vec<u8>], seals: u64, asks: bool) -> Result<()> {
        let (now, mut run) = (self.booted.elapsed().as_nanos() as u64, Vec::new());
        for _ in 0..seals {
            self.sealed += 1;
            let body = &bodies[(self.first_body + self.sealed as usize) % bodies.len()];
            let header = SealHeader {
                len: body.len() as u32,
                origin: Origin::Linux as u8,
                method: Method::Sent as u8,
                sequence: self.sealed,
                sealed: now,
                opened: now,
                position: self.position,
                generation: (self.position >> 21) as u32,
                kinds: Kind::Syscall.bit(),
                ..SealHeader::default()
            };
            self.position += body.len() as u64;
            run.extend_from_slice(header.as_bytes());
            run.extend_from_slice(body);
            run.resize(run.len().next_multiple_of(ALIGN), 0);
        }
        self.connection.send(&FromHost::Batch(Pulse { now, heartbeats: now, asks }, &run))
    }

    /// Sends seals, and waits until the recorder has acknowledged them.
    fn send_and_wait(&mut self, bodies: &[Vec<u8>], seals: u64) -> Result<()> {
        self.send(bodies, seals, true)?;
        self.listen().map(drop)
    }

    /// Waits until all that it has sent is durable.
    fn end(&mut self) -> Result<()> {
        self.connection.stream.set_nonblocking(false)?;
        self.connection.send(&FromHost::End(End { last: self.sealed, is_clean: true }))?;
        while self.listen()? != Some(FromRecorder::Ended) {}
        Ok(())
    }
}

struct Site {
    folder: PathBuf,
    installation: Installation,
}

impl Site {
    /// Returns a token.
    fn add(&self, name: &str, bytes: u64) -> Result<String> {
        let store = self.folder.join(name).with_extension("img");
        let target = Target { path: &store, size: Some(bytes), stub: false, force: false };
        provision(&target, &self.folder.join("admin"), name, "admin", None)?;
        self.installation
            .command()?
            .args(["add", name, "--when-full", "block", "--disk"])
            .arg(store)
            .read()
    }
}

/// The seconds that the process has spent on a CPU, in its own code and in the kernel.
fn cpu_seconds(recorder: &Recorder) -> Result<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{}/stat", recorder.id()))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

fn peak_mebibytes(recorder: &Recorder) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", recorder.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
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
    tool("prlimit").args(["--nofile=4096:", "--pid", &process::id().to_string()]).run()?;
    let (folder, runtime) = (report.folder("site")?, tempfile::tempdir_in("/dev/shm")?);
    let part = if report.quick { Part::ExternalRecorder } else { Part::ReleaseExternalRecorder };
    let installation =
        Installation { part, runtime: runtime.path().into(), ..Installation::new(&folder) };
    let site = Site { folder, installation };
    progress(format_args!("Enrolling {count} hosts"));
    let sizes = [16 << 30, 1 << 30].into_iter().chain(std::iter::repeat_n(64 << 20, count));
    let tokens = sizes.enumerate().map(|(index, bytes)| site.add(&format!("host{index}"), bytes));
    let tokens = tokens.collect::<Result<Vec<_>>>()?;
    let recorder = site.installation.start([0, 0])?;
    let folders =
        Vec::from_iter((0..tokens.len()).map(|index| site.folder.join(index.to_string())));
    for (folder, token) in folders.iter().zip(&tokens) {
        hk_uplink::enrol(folder, &recorder.hosts.to_string(), token)?;
    }
    let (bodies, mut hosts) = (bodies(), Vec::<Simulated>::new());
    for (index, folder) in folders.iter().enumerate() {
        hosts.push(Simulated::connect(folder, index * 61)?);
        // The recorder hangs up on a host that it does not hear.
        for host in hosts.iter_mut().filter(|host| host.asked.elapsed() > Duration::from_secs(5)) {
            host.asked = Instant::now();
            host.send(&bodies, 0, false)?;
        }
    }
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
            (Instant::now(), cpu_seconds(&recorder)?, [sealed(fleet), flooder.sealed]);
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
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds(&recorder)? - cpu);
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
    report.figure("the recorder's peak memory", peak_mebibytes(&recorder)?.round(), "MiB");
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

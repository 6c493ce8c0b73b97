//! Simulated hosts of a real external recorder, on the loopback.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, process};

use anyhow::{Context, Result};
use hk_abi::seal::{ALIGN, Kind, Method, Origin, SealHeader};
use hk_evidence::provision::{Target, provision};
use hk_record::{Body, Call, Encoder};
use hk_uplink::{Connection, Enrolment};
use hk_wire::link::{BatchHeader, End, FromHost, FromRecorder, Hello, Progress};
use tempfile::TempDir;
use xtask::Part;
use xtask::command::{Run, progress, tool};
use xtask::recorder::{Installation, Recorder};
use zerocopy::IntoBytes;

use super::Report;

pub const EVENTS_A_SEAL: u64 = 60;

/// Seals' bytes like a web server's. No segment holds one twice, so they compress no better than real ones.
pub fn bodies() -> Vec<Vec<u8>> {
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

pub struct Simulated {
    pub connection: Connection,
    booted: Instant,
    /// Where it starts in the bodies.
    first_body: usize,
    pub sealed: u64,
    position: u64,
    pub progress: Option<Progress>,
    pub asked: Instant,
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

    pub fn listen(&mut self) -> Result<Option<FromRecorder>> {
        let message = self.connection.receive()?;
        if let Some(FromRecorder::Progress(progress)) = message {
            self.progress = Some(progress);
        }
        Ok(message)
    }

    pub fn send(&mut self, bodies: &[Vec<u8>], seals: u64, asks: bool) -> Result<()> {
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
                kinds: Kind::Syscall.bit() | Kind::App.bit(),
                ..SealHeader::default()
            };
            self.position += body.len() as u64;
            run.extend_from_slice(header.as_bytes());
            run.extend_from_slice(body);
            run.resize(run.len().next_multiple_of(ALIGN), 0);
        }
        self.connection.send(&FromHost::Batch(BatchHeader { now, heartbeats: now, asks }, &run))
    }

    /// Sends seals, and waits until the recorder has acknowledged them.
    pub fn send_and_wait(&mut self, bodies: &[Vec<u8>], seals: u64) -> Result<()> {
        self.send(bodies, seals, true)?;
        self.listen().map(drop)
    }

    /// Waits until all that it has sent is durable.
    pub fn end(&mut self) -> Result<()> {
        self.connection.stream.set_nonblocking(false)?;
        self.connection.send(&FromHost::End(End { last: self.sealed, is_clean: true }))?;
        while self.listen()? != Some(FromRecorder::Ended) {}
        Ok(())
    }
}

pub struct Site {
    pub folder: PathBuf,
    installation: Installation,
    _runtime: TempDir,
}

impl Site {
    /// Starts a recorder, and connects `host0`, `host1` and so on, whose stores have these sizes.
    pub fn start(
        report: &Report,
        folder: PathBuf,
        sizes: &[u64],
    ) -> Result<(Self, Recorder, Vec<Simulated>)> {
        tool("prlimit").args(["--nofile=8192:", "--pid", &process::id().to_string()]).run()?;
        let runtime = tempfile::tempdir_in("/dev/shm")?;
        let part =
            if report.quick { Part::ExternalRecorder } else { Part::ReleaseExternalRecorder };
        let installation =
            Installation { part, runtime: runtime.path().into(), ..Installation::new(&folder) };
        let site = Self { folder, installation, _runtime: runtime };
        progress(format_args!("Enrolling {} hosts", sizes.len()));
        let tokens = sizes
            .iter()
            .enumerate()
            .map(|(index, &bytes)| site.add(&format!("host{index}"), bytes));
        let tokens = tokens.collect::<Result<Vec<_>>>()?;
        let recorder = site.installation.start([0, 0])?;
        let folders =
            Vec::from_iter((0..tokens.len()).map(|index| site.folder.join(index.to_string())));
        for (folder, token) in folders.iter().zip(&tokens) {
            hk_uplink::enrol(folder, &recorder.hosts.to_string(), token)?;
        }
        let mut hosts = Vec::<Simulated>::new();
        for (index, folder) in folders.iter().enumerate() {
            hosts.push(Simulated::connect(folder, index * 61)?);
            // The recorder hangs up on a host that it does not hear.
            for host in
                hosts.iter_mut().filter(|host| host.asked.elapsed() > Duration::from_secs(5))
            {
                host.asked = Instant::now();
                host.send(&[], 0, false)?;
            }
        }
        Ok((site, recorder, hosts))
    }

    /// Adds a host to the recorder, and returns the token with which it enrols.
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
pub fn cpu_seconds(process: u32) -> Result<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

pub fn peak_mebibytes(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

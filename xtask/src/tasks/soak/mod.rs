//! `cargo xtask soak`: a long mixed load on a small disk, which a forwarder fetches and prunes.

mod memory;
mod tally;

use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use hk_evidence::{Archive, Source};
use serde_json::Value;
use xtask::command::{Run, progress};
use xtask::{Guest, Machine, hkctl, target};

use self::memory::Samples;

const DISK_MIB: u64 = 16;
/// The ring of entries is a little smaller: a quarter of such a disk is for the emergency dump.
const TURN_BYTES: u64 = (DISK_MIB << 20) / 4 * 3;
const MINUTES_A_TURN: u64 = 10;
/// Of `getpid`, and of programs started, in each round.
const CALLS: u64 = 3000;
const PROGRAMS: u64 = 3;
/// Rounds start this far apart, so that idle moments are part of the load.
const ROUND: Duration = Duration::from_secs(30);
/// Short epochs, so that a run sees as many changes of keys as a host does in days.
const SETTINGS: &str = "[store]\nepoch_time = \"20s\"\n";

#[derive(clap::Args)]
pub struct Args {
    /// How long to run. It goes on past that until the disk has wrapped once for each 10 minutes
    #[arg(long, default_value_t = 30)]
    minutes: u64,
}

/// The host, as its administrator reaches it.
struct Office<'a> {
    machine: &'a Machine,
    address: String,
}

/// `hkctl forward`, until this is dropped.
struct Forwarder(Child);

impl Drop for Forwarder {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Office<'_> {
    fn hkctl(&self, words: &str) -> Result<Command> {
        let mut command = hkctl()?;
        command.current_dir(&self.machine.state).args(words.split(' ')).args(["--admin", "admin"]);
        Ok(command)
    }

    fn forward(&self, flags: &str) -> Result<Command> {
        let outlet = "--json rounds.jsonl --kind app --path /var/log/rounds";
        self.hkctl(&format!("forward --host {} --archive logs {outlet} {flags}", self.address))
    }

    /// A stalled emulator can look unhealthy, so the exit status is left aside.
    fn status(&self) -> Result<Value> {
        let words = format!("status --host {} --format json --brief", self.address);
        let output = self.hkctl(&words)?.output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("no status: {}", String::from_utf8_lossy(&output.stderr)))
    }

    fn archived_bytes(&self) -> Result<u64> {
        match Archive::open(&self.machine.state.join("logs")) {
            Ok(mut archive) => Ok(archive.contents()?.end),
            // The first fetch makes it.
            Err(_) => Ok(0),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let folder = target().join("soak");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("settings.toml"), SETTINGS)?;
    let machine = Machine {
        cpus: 1,
        log_size: format!("{DISK_MIB}M"),
        admin_port: Some(0),
        settings: Some(folder.join("settings.toml")),
        ..Machine::new(&folder)
    };
    progress(format_args!("Soaking for {} minutes, in {}", args.minutes, folder.display()));
    let guest = machine.boot()?;
    let office =
        Office { machine: &machine, address: format!("127.0.0.1:{}", guest.admin_port()?) };

    let start = Instant::now();
    let (rounds, samples) = load(&guest, &office, args.minutes)?;
    let (minutes, status) = (start.elapsed().as_secs() / 60, office.status()?);
    office.forward("--once")?.run()?;
    guest.power_off()?;
    office.hkctl("fetch --disk log.img --archive logs")?.run()?;

    let bytes = office.archived_bytes()?;
    println!("{rounds} rounds in {minutes} minutes");
    println!("{} MiB of log: the disk wrapped {} times", bytes >> 20, bytes / TURN_BYTES);
    println!("{} bytes of ledger, in {} epochs", status["ledger_bytes"], status["epoch"]);
    let (whole, flat) = (tally::check(&office, rounds), samples.check());
    whole.and(flat)
}

/// Returns how many rounds it ran.
fn load(guest: &Guest, office: &Office<'_>, minutes: u64) -> Result<(u64, Samples)> {
    let mut forwarder = Forwarder(office.forward("--prune=40")?.spawn()?);
    let (start, mut rounds, mut samples) = (Instant::now(), 0, Samples::default());
    let least_bytes = minutes / MINUTES_A_TURN * TURN_BYTES;
    while start.elapsed().as_secs() / 60 < minutes
        || office.archived_bytes()? < least_bytes
        || !samples.are_enough()
    {
        let began = Instant::now();
        let script = include_str!("round.sh");
        guest.run(&format!("ROUND={rounds} CALLS={CALLS} PROGRAMS={PROGRAMS}\n{script}"))?;
        rounds += 1;
        thread::sleep(ROUND.saturating_sub(began.elapsed()));
        ensure!(forwarder.0.try_wait()?.is_none(), "the forwarder ended");
        samples.take(guest, &office.status()?, forwarder.0.id())?;
    }
    Ok((rounds, samples))
}

//! `cargo xtask soak`: a long mixed load on a small disk, which a forwarder fetches and prunes.
//!
//! The first two thirds of the time are one boot, in which a leak would show. The rest has a power
//! cut after each round, on a disk that has wrapped by then.

mod cuts;
mod heap;
mod memory;
mod site;
mod tally;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::command::{Run, progress};
use xtask::{Board, target};

use self::memory::Samples;
use self::site::{DISK_MIB, Site};

/// The ring of entries is a little smaller: a quarter of such a disk is for the emergency dump.
const TURN_BYTES: u64 = (DISK_MIB << 20) / 4 * 3;
const MINUTES_A_TURN: u64 = 10;
/// Of `getpid`, and of programs started, in each round.
const CALLS: u64 = 3000;
const PROGRAMS: u64 = 3;
/// Rounds start at most this far apart, so that idle moments are part of the load.
const ROUND: Duration = Duration::from_secs(30);
/// Enough for one of the host and one of its external recorder.
const LEAST_CUTS: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run. It goes on past that until the disk has wrapped once for each 10 minutes
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(..=100_000))]
    minutes: u64,
    /// The machine to emulate
    #[arg(long, value_name = "NAME", default_value = "virt")]
    board: BoardName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BoardName {
    /// QEMU's `virt`, with a device tree
    Virt,
    /// `virt` under edk2, with ACPI and Secure Boot
    VirtUefi,
    /// A cloud VM with an external recorder, which takes every second power cut
    Vm,
}

pub fn run(Args { minutes, board }: Args) -> Result<()> {
    let (board, name) = match board {
        BoardName::Virt => (Board::Virt, "virt"),
        BoardName::VirtUefi => (Board::VirtUefi, "virt-uefi"),
        BoardName::Vm => (Board::Vm, "vm"),
    };
    let folder = target().join("soak").join(name);
    progress(format_args!("Soaking for {minutes} minutes, in {}", folder.display()));
    let mut site = Site::new(&folder, board)?;

    let (start, length) = (Instant::now(), Duration::from_secs(60 * minutes));
    let (mut rounds, mut samples, mut cuts) = (0, Samples::default(), Vec::new());
    while start.elapsed() < length * 2 / 3 || !samples.are_enough() {
        let began = Instant::now();
        run_round(&site, &mut rounds)?;
        thread::sleep(ROUND.min(length / 60).saturating_sub(began.elapsed()));
        samples.take_all(&site)?;
        ensure!(rounds < 100 || samples.are_enough(), "the forwarder writes no heap profiles");
    }
    run_round(&site, &mut rounds)?;
    while start.elapsed() < length
        || site.archived_bytes()? < minutes / MINUTES_A_TURN * TURN_BYTES
        || cuts.len() < LEAST_CUTS
    {
        cuts.push(cuts::make(&mut site, cuts.len())?);
        run_round(&site, &mut rounds)?;
        samples.take_forwarder(&site)?;
    }
    let (minutes, status) = (start.elapsed().as_secs() / 60, site.status()?);
    site.shut_down()?;
    site.hkctl("fetch --disk log.img --archive logs")?.run()?;

    let bytes = site.archived_bytes()?;
    println!("{rounds} rounds and {} power cuts in {minutes} minutes", cuts.len());
    println!("{} MiB of log: the disk wrapped {} times", bytes >> 20, bytes / TURN_BYTES);
    println!("{} bytes of ledger, in {} epochs", status["ledger_bytes"], status["epoch"]);
    let (whole, flat) = (tally::check(&site, rounds, &cuts), samples.check());
    whole.and(flat)
}

/// Returns when the forwarder has the round's last line, so that no later cut may lose any of it.
fn run_round(site: &Site, rounds: &mut u64) -> Result<()> {
    let script = include_str!("round.sh");
    site.guest.run(&format!("ROUND={rounds} CALLS={CALLS} PROGRAMS={PROGRAMS}\n{script}"))?;
    *rounds += 1;
    site.wait_for_lines("round", *rounds)
}

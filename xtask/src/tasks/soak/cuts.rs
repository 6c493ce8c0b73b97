//! Cuts the power while the guest writes numbered lines, and looks at the disk that is left.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use hk_evidence::{Disk, Source};
use xtask::command::{Run, progress};
use xtask::recorder::Installation;

use super::site::{Site, numbers};

/// So many lines are durable before a cut, and so many more are written after a recorder's.
const LINES: u64 = 100;
/// Long enough for the guest to turn to its spool.
const RECORDER_OUTAGE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Host,
    Recorder,
}

pub struct Cut {
    pub victim: Victim,
    /// The first word of its lines.
    pub series: String,
    /// How many of them the guest had written, and how many the log must have.
    pub written: u64,
    pub promised: u64,
}

/// Returns when the victim has its power back.
pub fn make(site: &mut Site, number: usize) -> Result<Cut> {
    let series = format!("cut-{number}");
    let job = site.guest.spawn(format!("SERIES={series}\n{}", include_str!("lines.sh")));
    site.wait_for_lines(&series, LINES)?;
    // The cuts come at different moments between two fetches.
    thread::sleep(Duration::from_millis(number as u64 * 617 % 2000));
    let durable = numbers(&site.forwarded(), &series).len() as u64;

    let victim = match &site.recorder {
        Some(recorder) if number % 2 == 1 => {
            let installation = Installation::new(&site.machine.state);
            recorder.kill();
            fs::remove_dir_all(&installation.runtime)?;
            check_disk(site)?;
            thread::sleep(RECORDER_OUTAGE);
            let ports = [recorder.hosts.port(), recorder.admin.port()];
            site.recorder = Some(installation.start(ports)?);
            site.wait_for_lines(&series, durable + LINES)?;
            site.guest.run(&format!("touch /run/{series}"))?;
            Victim::Recorder
        }
        _ => {
            site.guest.cut_power();
            Victim::Host
        }
    };
    let written = job.finish().stdout.lines().count() as u64;
    progress(format_args!("{series}: the {victim:?} lost its power; {written} lines were written"));
    if victim == Victim::Recorder {
        return Ok(Cut { victim, series, written, promised: written });
    }
    if site.recorder.is_none() {
        check_disk(site)?;
    }
    site.guest = site.machine.boot()?;
    Ok(Cut { victim, series, written, promised: durable })
}

/// The disk must verify as the cut left it, and still reach as far as any copy that it gave out.
fn check_disk(site: &Site) -> Result<()> {
    site.hkctl("verify --disk log.img")?.read()?;
    let (kept, given) = (Disk::open(&site.machine.log())?.contents()?.end, site.archived_bytes()?);
    ensure!(kept >= given, "the disk ends at {kept} after a cut, and had given out {given} bytes");
    Ok(())
}

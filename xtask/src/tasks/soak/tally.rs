//! Whether the archive holds all that happened in a soak, once, and raises no false alarm.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::Board;
use xtask::command::Run;

use super::cuts::{Cut, Victim};
use super::site::{LINES, Site, numbers};
use super::{CALLS, PROGRAMS};

/// The events that no honest host causes, whether or not its power is cut.
const FALSE_ALARMS: &str = "kernel_changed,doubt,tamper,daemon_restarted,dump_recovered,\
    recording_never_started,sequence_broken,link_refused";

pub fn check(site: &Site, rounds: u64, cuts: &[Cut]) -> Result<()> {
    let count = |victim| cuts.iter().filter(|cut| cut.victim == victim).count() as u64;
    let host_cuts = count(Victim::Host);
    check_verdict(site, host_cuts)?;

    let log = |flags: &str| site.hkctl(&format!("log --archive logs {flags}"))?.read();
    let starts = match site.machine.board {
        Board::Vm => ("recorder starts", "--event recorder_started", count(Victim::Recorder) + 1),
        _ => ("watched kernels", "--event kernel_watched", host_cuts + 1),
    };
    for (what, flags, expected) in [
        ("getpid calls", "--comm spread-getpid --syscall getpid", rounds * CALLS),
        ("programs started", "--syscall execve --path true", rounds * PROGRAMS),
        ("connections", "--kind net --event connect --address 127.0.0.1:9", rounds),
        ("unclean stops", "--event unclean_stop", host_cuts),
        starts,
        ("gaps and violations", "--kind gap,violation", 0),
        ("false alarms", &format!("--event {FALSE_ALARMS}"), 0),
    ] {
        let found = log(flags)?.lines().count() as u64;
        println!("{what}: {found}");
        ensure!(found == expected, "`hkctl log {flags}` finds {found} {what}, and not {expected}");
    }

    let (archived, forwarded) = (log(&format!("--format json {LINES}"))?, site.forwarded());
    let kept = |series: &str, least: u64| {
        let lines = numbers(&archived, series);
        let count = lines.len() as u64;
        ensure!(lines.iter().copied().eq(0..count.max(least)), "the archive's {series}: {lines:?}");
        ensure!(numbers(&forwarded, series) == lines, "{series} was not forwarded as archived");
        Ok(count)
    };
    println!("rounds archived and forwarded: {}", kept("round", rounds)?);
    for Cut { victim, series, written, promised } in cuts {
        let lost = written.saturating_sub(kept(series, *promised)?);
        println!("{series}, of the {victim:?}: the last {lost} of {written} lines were lost");
    }
    Ok(())
}

/// Each boot but the last ended in a cut, and `verify` must name just those.
fn check_verdict(site: &Site, host_cuts: u64) -> Result<()> {
    site.hkctl("verify --disk log.img")?.read()?;
    let verdict = site.hkctl("verify --archive logs --format json")?.read()?;
    let verdict: Value = serde_json::from_str(&verdict)?;
    for (field, expected) in [
        ("absences", json!([])),
        ("unclean_boots", json!(Vec::from_iter(1..=host_cuts))),
        ("unsigned_segments", json!(0)),
    ] {
        ensure!(verdict[field] == expected, "`{field}` should be {expected} in {verdict:#}");
    }
    Ok(())
}

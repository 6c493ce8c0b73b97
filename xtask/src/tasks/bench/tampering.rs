//! The paper's tampering study: how many of a break-in's records a wipe of the pool destroys.
//!
//! And, since the same module can make the call, what one seal costs.

use std::fs;

use anyhow::{Context, Result};
use hk_abi::linux::{Call, seal_flags};
use xtask::command::Run;
use xtask::{Board, Machine, Part, hkctl};

use super::Report;

/// As many records as the paper's attack makes.
const CALLS: u64 = 1407;

pub fn study(report: &mut Report) -> Result<()> {
    Part::Hostile.get()?;
    let trials = if report.quick { 2 } else { 10 };
    for (policy, micros) in
        [("deadline", 15_000), ("deadline", 1000), ("deadline", 100), ("critical", 15_000)]
    {
        let name = format!("{policy}-{micros}us");
        let machine = report.machine(&name)?;
        let settings = machine.state.join("settings.toml");
        fs::write(
            &settings,
            format!("[protection]\npolicy = '{policy}'\ndeadline = '{micros}us'"),
        )?;
        let machine = Machine { icount: true, settings: Some(settings), ..machine };
        let guest = machine.boot()?;
        // The trials start at even steps through the timer's period.
        let trial = |trial| format!("cover-up {trial} {CALLS} {}\n", micros * trial / trials);
        guest.run(&String::from_iter((0..trials).map(trial)))?;
        guest.power_off()?;

        let mut log = hkctl()?;
        log.args(["log", "--format", "json", "--syscall", "faccessat", "--disk"])
            .arg(machine.log());
        let log = log.arg("--admin").arg(machine.admin()).read()?;
        let found =
            |trial| log.lines().filter(|line| line.contains(&format!("break-in/{trial}/"))).count();
        let lost: Vec<_> = (0..trials).map(|trial| CALLS as f64 - found(trial) as f64).collect();
        report.figure(
            format!("{name}, lost, mean"),
            lost.iter().sum::<f64>() / trials as f64,
            "calls",
        );
        report.figure(format!("{name}, lost, most"), lost.into_iter().fold(0.0, f64::max), "calls");
    }
    Ok(())
}

pub fn seal_cost(report: &mut Report) -> Result<()> {
    Part::Hostile.get()?;
    // After a second registration every flip is strict.
    let register = format!("call hvc {} 0,", Call::Register as u32);
    let stage_2 = [("flip", "", 0), ("copy", "", seal_flags::COPY), ("flip-strict", &register, 0)];
    time_seals(report, Board::Virt, &stage_2)?;
    let granules = [("granules, flip", "", 0), ("granules, copy", "", seal_flags::COPY)];
    time_seals(report, Board::Rme, &granules)
}

/// Each mode has its name, the test module's commands that come first, and the seal's flags.
fn time_seals(report: &mut Report, board: Board, modes: &[(&str, &str, u64)]) -> Result<()> {
    let guest = Machine { board, icount: true, ..report.machine(&format!("{board:?}"))? }.boot()?;
    // A flip ends on a page boundary, so the first seal that counts starts on one too.
    guest.run("insmod /opt/hitchhiker/hostile.ko; echo 'stop, time-seal 8 0' >/proc/hostile")?;
    for (mode, first, flags) in modes {
        for bytes in [256, 4096, 16 * 1024, 64 * 1024] {
            let said = guest.run(&format!(
                "echo '{first} time-seal {bytes} {flags}' >/proc/hostile; cat /proc/hostile"
            ))?;
            let (_, nanos) = said.trim().split_once("nanos=").context("the module gave no time")?;
            report.figure(format!("{mode}, {bytes} bytes"), nanos.parse()?, "instructions");
        }
    }
    guest.power_off()
}

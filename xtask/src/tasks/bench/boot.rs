//! What the product adds to a boot: the time from starting QEMU to the first script, and the memory
//! that Linux then lacks.

use std::time::Instant;

use anyhow::{Context, Result};
use xtask::{Machine, Mode};

use super::Report;

const MEMORY: &str = "awk '/^MemTotal|^MemAvailable/ { print $2 / 1024 }' /proc/meminfo";
const FIGURES: [(&str, &str); 3] =
    [("time", "s"), ("total memory", "MiB"), ("available memory", "MiB")];

pub fn run(report: &mut Report) -> Result<()> {
    let native = Machine { mode: Mode::Native, ..report.machine("native")? };
    let recorded = report.machine("recorded")?;
    // In turns, so that a change in the build machine's load touches both.
    let turns =
        (0..if report.quick { 1 } else { 3 }).map(|_| Ok([boot(&native)?, boot(&recorded)?]));
    let turns: Vec<_> = turns.collect::<Result<_>>()?;
    for (index, (figure, unit)) in FIGURES.into_iter().enumerate() {
        for (side, name) in ["native", "recorded"].into_iter().enumerate() {
            let mut values: Vec<_> = turns.iter().map(|turn| turn[side][index]).collect();
            values.sort_by(f64::total_cmp);
            report.figure(format!("{name}, {figure}"), values[values.len() / 2], unit);
        }
    }
    Ok(())
}

/// Returns the [`FIGURES`].
fn boot(machine: &Machine) -> Result<[f64; 3]> {
    let guest = machine.start()?;
    let start = Instant::now();
    guest.wait_until_ready()?;
    let seconds = start.elapsed().as_secs_f64();
    let memory = guest.run(MEMORY)?;
    guest.power_off()?;
    let (total, available) = memory.trim().split_once('\n').context("the guest gave no memory")?;
    Ok([seconds, total.parse()?, available.parse()?])
}

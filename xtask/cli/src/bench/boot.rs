//! What the product adds to a boot: the wall-clock time from starting QEMU to the first script.

use std::time::Instant;

use anyhow::Result;
use hk_machine::{Machine, Mode};

use super::Report;

pub fn run(report: &mut Report) -> Result<()> {
    for (name, mode) in [("native", Mode::Native), ("recorded", Mode::Protected)] {
        let machine = Machine { mode, ..report.machine(name)? };
        let mut times = Vec::new();
        for _ in 0..if report.quick { 1 } else { 3 } {
            let guest = machine.start()?;
            let start = Instant::now();
            guest.wait_until_ready()?;
            times.push(start.elapsed());
            guest.power_off()?;
        }
        times.sort();
        report.figure(name, times[times.len() / 2].as_secs_f64(), "s");
    }
    Ok(())
}

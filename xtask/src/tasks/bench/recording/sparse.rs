//! What a host stores when little happens on it.

use anyhow::{Context, Result};

use super::catalogue::{DEFAULT, QUIET, TRICKLE};
use super::counted::count;
use crate::bench::Report;

pub fn run(report: &mut Report) -> Result<()> {
    let workloads = [TRICKLE, QUIET];
    for sample in count(report, DEFAULT, &workloads[..if report.quick { 1 } else { 2 }])?.samples {
        let stored = sample.stored.context("nothing was stored")?;
        let (bytes, events) = (stored.bytes as f64, stored.events as f64);
        if sample.workload == TRICKLE {
            report.figure("a request every 2 s", bytes / events, "bytes an event");
            report.figure("a request every 2 s, events", events / sample.units, "a request");
        } else {
            let a_day = 86_400.0 / sample.units;
            report.figure("an idle host", bytes * a_day / f64::from(1 << 20), "MiB a day");
            report.figure("an idle host, events", (events * a_day).round(), "a day");
        }
    }
    Ok(())
}

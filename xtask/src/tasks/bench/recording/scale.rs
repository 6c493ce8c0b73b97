//! Whether the recorder's own instructions grow with the CPUs, and how many one daemon can serve.

use anyhow::{Context, Result, ensure};

use super::catalogue::{Configuration, DEFAULT, ON_EVERY_CPU};
use crate::bench::Report;
use crate::profile::{self, Profile};

const CPUS: u32 = 16;
/// Counted CPUs take turns, so each runs at a sixteenth of the speed. With the longest deadline
/// there is, it does about as much between two seals as one CPU does by default.
const SLOWED: Configuration =
    Configuration { name: "16-cpus", settings: "protection.deadline = '15ms'", ..DEFAULT };
/// Words in the names of the monitor's functions that run on the consumer's CPU. The first also
/// does a seal's copy, which does not.
const MONITOR_FOR_THE_CONSUMER: &[&str] =
    &["::RingBuffer", "::pack_", "hk_replay::", "hk_core::daemon"];

fn instructions_of(parts: &[&str], profile: &Profile) -> f64 {
    profile.iter().filter(|(function, _)| parts.contains(&function.part)).map(|it| it.1).sum()
}

pub fn run(report: &mut Report) -> Result<()> {
    let workloads = &ON_EVERY_CPU[if report.quick { ON_EVERY_CPU.len() - 1 } else { 0 }..];
    let one = profile::take(report.machine("1-cpu")?, DEFAULT, workloads)?;
    let mut machine = report.machine(SLOWED.name)?;
    machine.qemu_arguments.extend(["-smp".into(), CPUS.to_string()]);
    let many = profile::take(machine, SLOWED, workloads)?;
    for ((sample, one), (_, many)) in one.iter().zip(&many) {
        let name = sample.workload.name;
        let [one, many] =
            [one, many].map(|it| instructions_of(&["module", "eBPF", "monitor", "daemon"], it));
        report.figure(format!("{name}, 1 CPU"), one.round(), "instructions");
        report.figure(format!("{name}, {CPUS} CPUs"), many.round(), "instructions");
        report.figure(format!("{name}, {CPUS} CPUs over 1"), many / one, "times");
    }

    let (requests, profile) = many.last().context("nothing ran")?;
    let events = requests.stored.as_ref().context("nothing was stored")?.events as f64;
    let named = |words: &[&str]| -> f64 {
        let has_word = |name: &str| words.iter().any(|word| name.contains(word));
        let found = profile.iter().filter(|it| has_word(&it.0.name));
        found.map(|it| it.1).sum()
    };
    let storing = instructions_of(&["daemon"], profile) + named(MONITOR_FOR_THE_CONSUMER);
    let compressing = named(&["hk_store::compress"]);
    ensure!(compressing > 0.0, "the profile does not show the compressor");
    for (name, own) in [("alone", storing), ("with compressors", storing - compressing)] {
        let per_event = own * requests.units / events;
        report.figure(format!("the consumer {name}"), per_event.round(), "instructions an event");
        let served = (requests.instructions / own).floor();
        report.figure(format!("the consumer {name} keeps up with"), served, "busy CPUs");
    }
    Ok(())
}

//! `cargo xtask profile`: which functions a workload of the benchmark spends its instructions in.

pub mod plugin;
pub mod symbols;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use xtask::{Machine, files, target};

use self::plugin::Detail;
use self::symbols::{Function, Symbols};
use crate::bench::recording::catalogue::{
    CONFIGURATIONS, Configuration, DEFAULT, Workload, all_workloads,
};
use crate::bench::recording::run::{Host, Sample};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_parser = Vec::from_iter(all_workloads().map(|it| it.name)))]
    workloads: Vec<String>,
    /// What the workloads run under
    #[arg(long, default_value = DEFAULT.name, value_parser = CONFIGURATIONS.map(|it| it.name))]
    configuration: String,
    /// Runs this configuration too, and subtracts its counts
    #[arg(long, value_name = "CONFIGURATION", value_parser = CONFIGURATIONS.map(|it| it.name))]
    over: Option<String>,
    /// How many functions to show
    #[arg(long, default_value_t = 30)]
    top: usize,
}

/// Instructions for one unit of work.
pub type Profile = BTreeMap<Function, f64>;

pub fn run(args: Args) -> Result<()> {
    let is_named = |workload: &Workload| args.workloads.iter().any(|name| name == workload.name);
    let workloads = Vec::from_iter(all_workloads().filter(is_named));
    let take_named = |name: &str| {
        let configuration = CONFIGURATIONS.into_iter().find(|it| it.name == name);
        let folder = files::empty_folder(target().join("profile").join(name))?;
        take(Machine::new(folder), configuration.context("no such configuration")?, &workloads)
    };
    let mut profiles = take_named(&args.configuration)?;
    if let Some(base) = &args.over {
        for ((_, profile), (_, base)) in profiles.iter_mut().zip(take_named(base)?) {
            for (function, instructions) in base {
                *profile.entry(function).or_default() -= instructions;
            }
        }
    }
    for (sample, profile) in profiles {
        show(&sample, profile, args.top);
    }
    Ok(())
}

/// Profiles the workloads. It leaves the counts of single blocks and Linux's symbols in the
/// machine's folder, for a closer look.
pub fn take(
    machine: Machine,
    configuration: Configuration,
    workloads: &[Workload],
) -> Result<Vec<(Sample, Profile)>> {
    let host = Host::for_workloads(machine, configuration, workloads, Some(Detail::Blocks))?;
    let (guest, folder) = (host.machine.boot()?, &host.machine.state);
    let samples = host.run(&guest, workloads)?;
    let kallsyms = guest.run("cat /proc/kallsyms")?;
    let samples = host.finish(&guest, samples)?;
    fs::write(folder.join("kallsyms"), &kallsyms)?;
    let mut symbols = Symbols::of_linux(&kallsyms);
    if host.machine.mode.has_monitor() {
        symbols.add_firmware(&fs::read_to_string(folder.join("console.log"))?)?;
    }
    let attribute = |(sample, span): (Sample, plugin::Span)| {
        let mut profile = Profile::new();
        for (address, instructions) in span.blocks {
            let function = symbols.find(address).clone();
            *profile.entry(function).or_default() += instructions as f64 / sample.units;
        }
        (sample, profile)
    };
    Ok(samples.into_iter().zip(plugin::spans(&host.machine)?).map(attribute).collect())
}

fn show(sample: &Sample, profile: Profile, top: usize) {
    let mut parts = BTreeMap::<_, f64>::new();
    for (function, instructions) in &profile {
        *parts.entry(function.part).or_default() += instructions;
    }
    println!("{}: {:.0} instructions a unit", sample.workload.name, parts.values().sum::<f64>());
    if let Some(stored) = &sample.stored {
        let [events, bytes] = [stored.events, stored.bytes].map(|all| all as f64 / sample.units);
        println!("It leaves {events:.1} events in {bytes:.0} bytes.");
    }
    for (part, instructions) in parts {
        println!("{instructions:>12.0}  {part}");
    }
    println!();
    let mut functions = Vec::from_iter(profile);
    functions.sort_by(|one, other| other.1.total_cmp(&one.1));
    for (Function { part, name }, instructions) in functions.into_iter().take(top) {
        println!("{instructions:>12.0}  {part:<8}  {name}");
    }
    println!();
}

//! `cargo xtask profile`: which functions a workload of the benchmark spends its instructions in.

mod symbols;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_machine::command::{Run, tool};
use hk_machine::qemu::quote;
use hk_machine::{Machine, root, target};

use self::symbols::{Function, Symbols};
use crate::bench::recording::catalogue::{CONFIGURATIONS, DEFAULT, WORKLOADS, Workload};
use crate::bench::recording::run::Host;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_parser = WORKLOADS.map(|workload| workload.name))]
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
type Profile = BTreeMap<Function, f64>;

pub fn run(args: Args) -> Result<()> {
    let is_named = |workload: &Workload| args.workloads.iter().any(|name| name == workload.name);
    let workloads = Vec::from_iter(WORKLOADS.into_iter().filter(is_named));
    let mut profiles = take(&args.configuration, &workloads)?;
    if let Some(base) = &args.over {
        for (profile, base) in profiles.iter_mut().zip(take(base, &workloads)?) {
            for (function, instructions) in base {
                *profile.entry(function).or_default() -= instructions;
            }
        }
    }
    for (workload, profile) in workloads.iter().zip(profiles) {
        show(workload.name, profile, args.top);
    }
    Ok(())
}

/// Leaves the counts of single blocks and Linux's symbols in `target/profile/`, for a closer look.
fn take(name: &str, workloads: &[Workload]) -> Result<Vec<Profile>> {
    let configuration = CONFIGURATIONS.into_iter().find(|it| it.name == name);
    let folder = target().join("profile").join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let blocks = folder.join("blocks");
    let plugin = format!("{},out={}", quote(&build_plugin(&folder)?), quote(&blocks));
    let qemu_arguments = vec!["-plugin".into(), plugin];
    let machine = Machine { icount: true, qemu_arguments, ..Machine::new(&folder) };
    let host = Host::new(machine, configuration.context("no such configuration")?)?;

    let guest = host.machine.boot()?;
    let samples = host.run(&guest, workloads)?;
    let kallsyms = guest.run("cat /proc/kallsyms")?;
    guest.power_off()?;
    fs::write(folder.join("kallsyms"), &kallsyms)?;
    let mut symbols = Symbols::of_linux(&kallsyms);
    if host.machine.mode.has_monitor() {
        symbols.add_firmware(&fs::read_to_string(folder.join("console.log"))?)?;
    }
    let blocks = fs::read_to_string(blocks)?;
    let spans: Vec<_> = blocks.split_terminator("\n\n").collect();
    ensure!(spans.len() == samples.len(), "the plugin saw {} workloads", spans.len());
    let spans = spans.into_iter().zip(samples);
    spans.map(|(span, sample)| attribute(span, &symbols, sample.units)).collect()
}

fn build_plugin(folder: &Path) -> Result<PathBuf> {
    let plugin = folder.join("count-blocks.so");
    let mut cc = tool("cc");
    cc.args(["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-o"]).arg(&plugin);
    cc.arg(root().join("xtask/cli/src/profile/count-blocks.c")).run()?;
    Ok(plugin)
}

fn attribute(blocks: &str, symbols: &Symbols, units: f64) -> Result<Profile> {
    let mut profile = Profile::new();
    for line in blocks.lines() {
        let mut fields = line.split(' ');
        let mut field = || fields.next().context("the plugin's line is short");
        let function = symbols.find(u64::from_str_radix(field()?, 16)?);
        let instructions = field()?.parse::<f64>()? * field()?.parse::<f64>()?;
        *profile.entry(function.clone()).or_default() += instructions / units;
    }
    Ok(profile)
}

fn show(workload: &str, profile: Profile, top: usize) {
    let mut parts = BTreeMap::<_, f64>::new();
    for (function, instructions) in &profile {
        *parts.entry(function.part).or_default() += instructions;
    }
    println!("{workload}: {:.0} instructions a unit", parts.values().sum::<f64>());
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

//! `cargo xtask bench`: one file a part, each of which adds figures to the [`Report`].

mod boot;
mod disk;
mod recording;
mod search;
mod tampering;
mod tracing;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hk_machine::command::progress;
use hk_machine::{Machine, target, tools};
use serde_json::{Map, Value, json};

type Measure = fn(&mut Report) -> Result<()>;

const PARTS: &[(&str, Measure)] = &[
    ("boot", boot::run),
    ("disk", disk::run),
    ("search", search::run),
    ("recording", recording::workloads),
    ("layers", recording::layers),
    ("settings", recording::settings),
    ("wall-clock", recording::wall_clock),
    ("seals", tampering::seal_cost),
    ("tampering", tampering::study),
    ("tracing", tracing::run),
];

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all]
    #[arg(value_parser = Vec::from_iter(PARTS.iter().map(|&(name, _)| name)))]
    parts: Vec<String>,
    /// Prints one JSON object: for each part, each figure's value and unit
    #[arg(long)]
    json: bool,
    /// Tiny sizes, which show that the parts work and measure little
    #[arg(long)]
    quick: bool,
}

/// The figures of one part.
pub struct Report {
    pub quick: bool,
    part: &'static str,
    json: bool,
    figures: Map<String, Value>,
}

impl Report {
    pub fn figure(&mut self, name: impl Into<String>, value: f64, unit: &str) {
        let name = name.into();
        let decimals = if value.abs() >= 1000.0 || value.fract() == 0.0 { 0 } else { 2 };
        let line = format!("{:<10} {name:<56} {value:>14.decimals$} {unit}", self.part);
        if self.json {
            eprintln!("{line}");
        } else {
            println!("{line}");
        }
        self.figures.insert(name, json!({ "value": value, "unit": unit }));
    }

    /// An empty folder for this part's files.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = target().join("bench").join(self.part).join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// A new host, booted directly.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        let time_limit = Some(Duration::from_secs(3600));
        Ok(Machine { time_limit, ..Machine::new(self.folder(name)?) })
    }
}

pub fn run(args: Args) -> Result<()> {
    tools::install(&[tools::TO_BOOT, tools::TO_TEST].concat())?;
    let mut all = Map::new();
    for &(part, measure) in PARTS {
        if args.parts.is_empty() || args.parts.iter().any(|name| name == part) {
            progress(format_args!("Measuring {part}"));
            let mut report =
                Report { quick: args.quick, part, json: args.json, figures: Map::new() };
            measure(&mut report).with_context(|| format!("in the part `{part}`"))?;
            all.insert(part.into(), report.figures.into());
        }
    }
    if args.json {
        println!("{:#}", Value::from(all));
    }
    Ok(())
}

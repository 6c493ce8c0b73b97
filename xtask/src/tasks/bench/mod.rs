//! `cargo xtask bench`: one file a part, each of which adds figures to the [`Report`].

mod archive;
mod blocks;
mod boot;
mod cost;
mod disk;
mod forward;
mod plot;
mod recorder;
pub mod recording;
mod retrieval;
mod search;
mod simulated;
mod tampering;
mod tracing;

use std::mem::take;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use xtask::command::progress;
use xtask::{Machine, files, target, tools};

use self::recording::{attestation, counted, granules, outside, scale, sparse, wall_clock};

type Measure = fn(&mut Report) -> Result<()>;

const PARTS: &[(&str, Measure)] = &[
    ("recording", counted::workloads),
    ("outside", outside::run),
    ("untuned", counted::untuned),
    ("sparse", sparse::run),
    ("scale", scale::run),
    ("layers", counted::layers),
    ("settings", counted::settings),
    ("granules", granules::run),
    ("attestation", attestation::run),
    ("tracing", tracing::run),
    ("seals", tampering::seal_cost),
    ("tampering", tampering::study),
    ("wall-clock", wall_clock::run),
    ("external", recorder::overhead),
    ("recorder", recorder::capacity),
    ("alerts", forward::alerts),
    ("fleet", forward::fleet),
    ("boot", boot::run),
    ("disk", disk::run),
    ("search", search::run),
    ("archive", archive::run),
    ("retrieval", retrieval::fetch),
    ("bytes-read", retrieval::bytes_read),
    ("blocks", blocks::run),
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
    /// Where to write the plots [default: target/bench]
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
}

/// Takes the figures and the plots of the part that is running.
pub struct Report {
    pub quick: bool,
    part: &'static str,
    json: bool,
    figures: Map<String, Value>,
    plots: PathBuf,
    /// The counted runs of all parts so far. Several parts need the same ones, and share them.
    runs: Vec<counted::Run>,
}

impl Report {
    pub fn figure(&mut self, name: impl Into<String>, value: f64, unit: &str) {
        let name = name.into();
        let decimals = if value.abs() >= 1000.0 || value.fract() == 0.0 { 0 } else { 2 };
        let line = format!("{:<11} {name:<56} {value:>14.decimals$} {unit}", self.part);
        if self.json {
            eprintln!("{line}");
        } else {
            println!("{line}");
        }
        self.figures.insert(name, json!({ "value": value, "unit": unit }));
    }

    fn plot(&self, name: &str, svg: String) -> Result<()> {
        files::replace(&self.plots.join(format!("{name}.svg")), svg.as_bytes(), 0o644)
    }

    /// An empty folder for this part's files.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        files::empty_folder(target().join("bench").join(self.part).join(name))
    }

    /// A new host, booted directly.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        let time_limit = Some(Duration::from_secs(3600));
        Ok(Machine { time_limit, ..Machine::new(self.folder(name)?) })
    }
}

pub fn run(args: Args) -> Result<()> {
    tools::install(&[tools::TO_BOOT, tools::TO_BUILD_U_BOOT, tools::TO_TEST].concat())?;
    let mut all = Map::new();
    let mut report = Report {
        quick: args.quick,
        part: "",
        json: args.json,
        figures: Map::new(),
        plots: args.plots.unwrap_or_else(|| target().join("bench")),
        runs: Vec::new(),
    };
    for &(part, measure) in PARTS {
        if args.parts.is_empty() || args.parts.iter().any(|name| name == part) {
            progress(format_args!("Measuring {part}"));
            report.part = part;
            measure(&mut report).with_context(|| format!("in the part `{part}`"))?;
            all.insert(part.into(), take(&mut report.figures).into());
        }
    }
    if args.json {
        println!("{:#}", Value::from(all));
    }
    Ok(())
}

//! `cargo xtask fuzz`

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::command::{Run, progress};
use xtask::{files, root, target, tools};

const CARGO_FUZZ: &str = "0.13.2";
/// libFuzzer is C++, and one seed is a device tree's source.
const NEEDS: &[tools::Package] = &[("device-tree-compiler", "dtc"), ("g++", "g++")];

#[derive(clap::Args)]
pub struct Args {
    /// Targets of tests/fuzz, such as record or store [default: all]
    targets: Vec<String>,
    /// How long each is fuzzed
    #[arg(long, default_value_t = 180, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(Args { targets, seconds }: Args) -> Result<()> {
    let sources = files::list(&root().join("tests/fuzz/targets"))?;
    let known = Vec::from_iter(sources.iter().map(|file| files::name(&file.with_extension(""))));
    let is_known = |name| known.contains(name);
    ensure!(targets.iter().all(is_known), "the targets are {}", known.join(", "));
    tools::install(NEEDS)?;
    let program = tools::cargo_program("cargo-fuzz", CARGO_FUZZ, &["--debug"])?;

    let mut failed = if targets.is_empty() { known } else { targets };
    failed.retain(|name| {
        progress(format_args!("Fuzzing {name} for {seconds} s"));
        fuzz(&program, name, seconds).inspect_err(|error| eprintln!("{error:#}")).is_err()
    });
    ensure!(failed.is_empty(), "these targets failed: {}", failed.join(", "));
    Ok(())
}

/// The corpus stays for the next run, and an input that fails is left beside it.
fn fuzz(program: &Path, name: &str, seconds: u32) -> Result<()> {
    let folder = target().join("fuzz");
    let corpus = folder.join("corpus").join(name);
    fs::create_dir_all(&corpus)?;
    let mut command = Command::new(program);
    command.current_dir(root()).env("RUSTC_BOOTSTRAP", "1");
    command.args(["run", "--fuzz-dir", "tests/fuzz", "--features", "libfuzzer"]);
    // The parsers have no `unsafe`, so a sanitizer would only slow them.
    command.args(["--sanitizer", "none", "--codegen-units", "16", "--target-dir"]).arg(&folder);
    command.arg(name).arg(&corpus).args(["--", "-timeout=60", "-verbosity=0"]);
    command.args(["-print_final_stats=1", &format!("-max_total_time={seconds}")]);
    command.arg(format!("-artifact_prefix={}-", corpus.display())).run()
}

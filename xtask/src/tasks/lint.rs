//! `cargo xtask lint`

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::build::Cross;
use xtask::command::{Run, cargo, progress, tool};
use xtask::{Part, files, root, target, tools};

use crate::tcb;

/// The parts that build for another target. C is linted by its build, where warnings are errors.
const PARTS: &[Part] = &[
    Part::Monitor,
    Part::RecordingMonitor,
    Part::RealmMonitor,
    Part::Daemon,
    Part::Recorder,
    Part::Probes,
    Part::Agent,
    Part::Module,
    Part::Hostile,
    Part::Guest,
];

pub struct Lint {
    pub name: String,
    pub check: Box<dyn Fn() -> Result<()>>,
}

pub fn all() -> Vec<Lint> {
    let lint =
        |name: &str, check: fn() -> Result<()>| Lint { name: name.into(), check: Box::new(check) };
    let mut lints = vec![
        lint("rustfmt", || cargo().args(["fmt", "--all", "--check"]).run()),
        lint("shellcheck", shellcheck),
        lint("deny", deny),
        lint("clippy", clippy),
    ];
    lints.extend(PARTS.iter().map(|&part| of_part(part)));
    lints.push(lint("budgets", tcb::check_budgets));
    lints
}

fn of_part(part: Part) -> Lint {
    let check = move || match Cross::of(part) {
        Some(cross) => (cross.loader().iter().chain([&cross]))
            .try_for_each(|program| program.cargo("clippy")?.args(["--", "--deny=warnings"]).run()),
        None => part.build(),
    };
    Lint { name: part.to_string(), check: Box::new(check) }
}

/// Runs the lints with these names, or all of them.
pub fn run(names: &[String]) -> Result<()> {
    let mut lints = all();
    let known = Vec::from_iter(lints.iter().map(|lint| lint.name.clone()));
    ensure!(names.iter().all(|name| known.contains(name)), "the lints are {}", known.join(", "));
    lints.retain(|lint| names.is_empty() || names.contains(&lint.name));
    tools::install(&[tools::TO_BOOT, tools::TO_BUILD_U_BOOT, tools::TO_TEST].concat())?;
    let failed = failures(&lints);
    ensure!(failed.is_empty(), "these lints failed: {}", failed.join(", "));
    Ok(())
}

/// Runs every one of the lints, and returns the names of those that failed.
pub fn failures(lints: &[Lint]) -> Vec<String> {
    let fails = |lint: &&Lint| {
        progress(format_args!("Lint: {}", lint.name));
        (lint.check)().inspect_err(|error| eprintln!("{error:#}")).is_err()
    };
    lints.iter().filter(fails).map(|lint| lint.name.clone()).collect()
}

/// Cargo's flags for every target of every package that builds for the build machine.
pub fn host_targets() -> Vec<&'static str> {
    let excluded = Cross::BARE_PACKAGES.into_iter().flat_map(|package| ["--exclude", package]);
    ["--workspace", "--all-targets"].into_iter().chain(excluded).collect()
}

fn clippy() -> Result<()> {
    let mut clippy = cargo();
    clippy.arg("clippy").args(host_targets()).arg("--target-dir").arg(target().join("lint"));
    clippy.args(["--", "--deny=warnings"]).run()
}

/// Advisories are left out, so that the result depends on the checkout alone and not on the day.
fn deny() -> Result<()> {
    let mut deny = Command::new(tools::cargo_deny()?);
    deny.current_dir(root()).args(["--locked", "--workspace", "check", "--deny=warnings"]);
    deny.args(["licenses", "bans", "sources"]).run()
}

fn shellcheck() -> Result<()> {
    let mut scripts = Vec::new();
    for folder in files::list(root())? {
        let name = files::name(&folder);
        let is_source = name == ".ci" || !(name.starts_with('.') || name == "target");
        if folder.is_dir() && is_source && folder != target() {
            scripts.extend(files::walk(&folder)?.into_iter().filter(|file| is_script(file)));
        }
    }
    tool("shellcheck").args::<_, PathBuf>(scripts).run()
}

fn is_script(path: &Path) -> bool {
    let mut first = String::new();
    let _ = File::open(path).and_then(|file| BufReader::new(file.take(64)).read_line(&mut first));
    path.extension().is_some_and(|extension| extension == "sh")
        || first.starts_with("#!") && first.trim_end().ends_with("sh")
}

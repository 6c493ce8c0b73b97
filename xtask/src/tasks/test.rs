//! `cargo xtask test`

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::build::NO_BUILD;
use xtask::command::{cargo, progress};
use xtask::debian::Flavour;
use xtask::{Part, files, root, tools};

use crate::{artifacts, lint};

/// More guests at once gain little, and each takes up to several CPUs and gigabytes.
const MAX_JOBS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Runs just this: a suite of tests/system, or `unit`; after a slash, part of a test's name
    #[arg(value_name = "SUITE[/NAME]")]
    only: Option<String>,
    /// Runs the slow tests too, and the capture suite on each of Debian's kernels
    #[arg(long)]
    all: bool,
    /// How many test programs run at once [default: one for each CPU, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
}

/// A test program.
#[derive(Clone)]
struct Program {
    /// A suite's name, or `unit` for all others.
    suite: String,
    label: String,
    executable: PathBuf,
    package: PathBuf,
    kernel: Flavour,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    slow: usize,
    failures: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    tools::install(&[tools::TO_BOOT, tools::TO_BUILD_U_BOOT, tools::TO_TEST].concat())?;
    let only = args.only.as_deref().map(|only| only.split_once('/').unwrap_or((only, "")));
    let mut programs = build_programs()?;
    if args.all {
        programs = programs.into_iter().flat_map(on_each_kernel).collect();
    }
    let mut tally = Tally::default();
    if let Some((suite, _)) = only {
        let mut suites = Vec::from_iter(programs.iter().map(|program| program.suite.clone()));
        suites.dedup();
        programs.retain(|program| program.suite == suite);
        ensure!(!programs.is_empty(), "the suites are {}", suites.join(", "));
    } else {
        let lints = lint::all();
        tally.failures.extend(lint::failures(&lints).iter().map(|name| format!("lint/{name}")));
        tally.passed = lints.len() - tally.failures.len();
    }
    if only.is_none_or(|(suite, _)| suite != "unit") {
        progress("Building the parts");
        let mut parts =
            Part::USUAL.iter().filter(|part| !matches!(part, Part::Hkctl | Part::ExternalRecorder));
        parts.try_for_each(|part| part.get().map(drop))?;
    }

    let mut arguments = vec!["--test-threads=1"];
    arguments.extend(args.all.then_some("--include-ignored"));
    arguments.extend(only.map(|(_, name)| name));
    let jobs = args.jobs.map_or(thread::available_parallelism()?.get().min(MAX_JOBS), usize::from);
    progress(format_args!("Running {} test programs, {jobs} at a time", programs.len()));
    run_programs(&programs, &arguments, jobs, &mut tally);

    let Tally { passed, slow, failures } = tally;
    if slow > 0 {
        println!("{slow} slow tests were left out; --all runs them");
    }
    failures.iter().for_each(|name| println!("FAILED {name}"));
    println!("{passed} passed, {} failed", failures.len());
    Ok(if failures.is_empty() && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The suites come first, because they take longest.
fn build_programs() -> Result<Vec<Program>> {
    progress("Building the tests");
    let mut build = cargo();
    build.arg("build").args(lint::host_targets());
    let mut programs = Vec::new();
    for artifact in artifacts::build(build)? {
        let Some(executable) = artifact.executable else { continue };
        if !artifact.is_test {
            // Built by itself it has other features, so most of its crates would compile twice.
            for part in [Part::Hkctl.path(), Part::ExternalRecorder.path()] {
                if artifact.name == files::name(&part) {
                    files::copy(&executable, &part)?;
                }
            }
            continue;
        }
        let folder = artifact.package.strip_prefix(root()).unwrap_or(&artifact.package);
        let (suite, label) = match folder.to_string_lossy() {
            folder if folder == "tests/system" && artifact.name != "hk_system_tests" => {
                (artifact.name.clone(), artifact.name)
            }
            folder => ("unit".into(), format!("{folder}:{}", artifact.name)),
        };
        programs.push(Program {
            suite,
            label,
            executable,
            package: artifact.package,
            kernel: Flavour::chosen(),
        });
    }
    programs.sort_by_key(|program| (program.suite == "unit", program.label.clone()));
    Ok(programs)
}

/// Repeats the capture suite for each kernel, because what the module sees depends on it.
fn on_each_kernel(program: Program) -> Vec<Program> {
    if program.suite != "capture" {
        return vec![program];
    }
    let on = |kernel| Program { label: format!("capture on {kernel}"), kernel, ..program.clone() };
    Flavour::ALL.map(on).into()
}

fn run_programs(programs: &[Program], arguments: &[&str], jobs: usize, tally: &mut Tally) {
    let (queue, tally) = (Mutex::new(programs.iter()), Mutex::new(tally));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(program) = next() {
                    let start = Instant::now();
                    let (succeeded, output) = run_program(program, arguments);
                    let mut tally = tally.lock().unwrap();
                    let passed = tally.add(&program.label, succeeded, &output);
                    let seconds = start.elapsed().as_secs();
                    if !succeeded {
                        println!("{output}\n{}: FAILED after {seconds} s", program.label);
                    } else if passed > 0 {
                        println!("{}: {passed} ok in {seconds} s", program.label);
                    }
                }
            });
        }
    });
}

fn run_program(program: &Program, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(&program.executable);
    command.args(arguments).current_dir(&program.package).stdin(Stdio::null());
    command.env("CARGO_MANIFEST_DIR", &program.package);
    command.env(Flavour::VARIABLE, program.kernel.to_string());
    command.env(NO_BUILD, Vec::from_iter(Part::USUAL.iter().map(Part::to_string)).join(","));
    match command.output() {
        Ok(output) => {
            let text = [output.stdout, output.stderr].concat();
            (output.status.success(), String::from_utf8_lossy(&text).into_owned())
        }
        Err(error) => (false, error.to_string()),
    }
}

impl Tally {
    /// Counts what a test program printed, and returns how many of its tests passed.
    fn add(&mut self, label: &str, succeeded: bool, output: &str) -> usize {
        let summary = output.lines().rfind(|line| line.starts_with("test result: "));
        let count = |what: &str| {
            let before = summary?.split_once(what)?.0;
            before.rsplit(' ').next()?.parse().ok()
        };
        let passed = count(" passed").unwrap_or(0);
        self.passed += passed;
        self.slow += count(" ignored").unwrap_or(0);
        if !succeeded {
            let list = output.rsplit_once("\nfailures:\n").map_or("", |(_, list)| list);
            let names = Vec::from_iter(list.lines().map_while(|line| line.strip_prefix("    ")));
            // A program that crashed names no test.
            let names = if names.is_empty() { vec!["(the program itself)"] } else { names };
            self.failures.extend(names.iter().map(|name| format!("{label}/{name}")));
        }
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_counted_with_or_without_a_summary() {
        let mut tally = Tally::default();
        let output = "\nfailures:\n\n---- b stdout ----\n\nfailures:\n    b\n    c\n\n\
                      test result: FAILED. 12 passed; 2 failed; 3 ignored; 0 measured\n";
        assert_eq!(tally.add("core", false, output), 12);
        assert_eq!(tally.add("disk", false, "running 4 tests\n"), 0);
        assert_eq!((tally.passed, tally.slow), (12, 3));
        assert_eq!(tally.failures, ["core/b", "core/c", "disk/(the program itself)"]);
    }
}

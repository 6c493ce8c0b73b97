//! Every build, boot, test, benchmark and package command.

#![forbid(unsafe_code)]

mod artifacts;
mod bench;
mod demo;
mod fuzz;
mod lint;
mod profile;
mod qemu;
mod record;
mod soak;
mod tcb;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::{Part, dist, target};

/// Builds, boots, tests, measures and packages Hitchhiker. Each task installs what it lacks.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Boots a Debian guest under the monitor, to a root shell or to run a script
    Qemu(qemu::Args),
    /// Runs the lints, the unit tests and the whole-system tests
    Test(test::Args),
    /// Runs rustfmt, shellcheck, cargo-deny, clippy for each target, the C builds and the size budgets
    Lint {
        /// The lints to run [default: all]
        names: Vec<String>,
    },
    /// Records a disk driver from Linux, and makes its template
    Record(record::Args),
    /// Runs the benchmark
    Bench(bench::Args),
    /// Shows which functions a workload of the benchmark spends its instructions in
    Profile(profile::Args),
    /// Runs a long mixed load on a small disk, with power cuts, and checks the log and the memory
    Soak(soak::Args),
    /// Fuzzes the parsers
    Fuzz(fuzz::Args),
    /// Counts the trusted code
    Tcb {
        /// Prints one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Writes the release's files to target/dist/
    Dist,
    /// Builds parts into target/parts/
    Build {
        /// Such as monitor, daemon, module, probes, agent or hkctl [default: all that tests need]
        parts: Vec<Part>,
    },
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Qemu(args) => return qemu::run(args),
        Task::Test(args) => return test::run(args),
        Task::Lint { names } => lint::run(&names)?,
        Task::Record(args) => record::run(args)?,
        Task::Bench(args) => bench::run(args)?,
        Task::Soak(args) => soak::run(args)?,
        Task::Profile(args) => profile::run(args)?,
        Task::Fuzz(args) => fuzz::run(args)?,
        Task::Tcb { json } => tcb::run(json)?,
        Task::Dist => dist::write(&target().join("dist"))?,
        Task::Build { parts } => {
            let parts = if parts.is_empty() { Part::USUAL } else { &parts };
            parts.iter().try_for_each(|part| part.build())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::from(2)
    })
}

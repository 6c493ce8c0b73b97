//! The administrator's tool.

#![forbid(unsafe_code)]

mod commands;
mod exit;
mod input;
mod live;
#[cfg(test)]
mod manual;
mod progress;
mod rules;
mod source;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Records are made on one thread and freed on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AFTER_HELP: &str = "\
Examples:
  hkctl log --disk log.img --admin admin --since '10 min ago'
  hkctl verify --disk log.img --public-key host.pub
  hkctl help log

Exit status: 0 for success, 1 when evidence fails verification, 2 for any other error, and 3 from
`status` for an unhealthy host.";

/// Provisions, reads and verifies the logs of hosts that run Hitchhiker.
#[derive(Parser)]
#[command(name = "hkctl", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    exit::status(Cli::parse().command.run(Cli::command))
}

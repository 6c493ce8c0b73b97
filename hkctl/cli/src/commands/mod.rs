//! One file a command, each with its `Args` and its `run`.

mod audit_rules;
mod completions;
mod config;
mod detect;
mod doctor;
mod export;
mod image;
mod log;
mod man;
mod report;
mod trace;
mod tree;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one, for one run")]
pub enum Command {
    Log(log::Args),
    AuditRules(audit_rules::Args),
    Config(config::Args),
    Completions(completions::Args),
    Man(man::Args),
    Tree(tree::Args),
    Trace(trace::Args),
    Report(report::Args),
    Detect(detect::Args),
    Export(export::Args),
    Doctor(doctor::Args),
    Image(image::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Log(args) => log::run(args),
            Self::AuditRules(args) => audit_rules::run(args),
            Self::Config(args) => config::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Man(args) => man::run(args),
            Self::Tree(args) => tree::run(args),
            Self::Trace(args) => trace::run(args),
            Self::Report(args) => report::run(args),
            Self::Detect(args) => detect::run(args),
            Self::Export(args) => export::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Image(args) => image::run(args),
        }
    }
}

//! One file a command, each with its `Args` and its `run`.

mod audit_rules;
mod completions;
mod config;
mod doctor;
mod image;
mod log;
mod man;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one, for one run")]
pub enum Command {
    Log(log::Args),
    AuditRules(audit_rules::Args),
    Config(config::Args),
    Completions(completions::Args),
    Man(man::Args),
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
            Self::Doctor(args) => doctor::run(args),
            Self::Image(args) => image::run(args),
        }
    }
}

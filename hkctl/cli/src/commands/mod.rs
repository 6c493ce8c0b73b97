//! One file a command, each with its `Args` and its `run`.

mod attest;
mod audit_rules;
mod changes;
mod completions;
mod config;
mod confirm_image;
mod cosign;
mod count;
mod detect;
mod doctor;
mod evidence;
mod expire;
mod export;
mod fetch;
mod forward;
mod hold;
mod image;
mod index;
mod key;
mod log;
mod man;
mod new;
mod policy;
mod provision;
mod prune;
mod public_key;
mod report;
mod secure_boot;
mod status;
mod trace;
mod tree;
mod unbind;
mod verdict;
mod verify;
mod when_full;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one, for one run")]
pub enum Command {
    Provision(provision::Args),
    Log(log::Args),
    Verify(verify::Args),
    Cosign(cosign::Args),
    PublicKey(public_key::Args),
    Status(status::Args),
    Fetch(fetch::Args),
    Index(index::Args),
    Prune(prune::Args),
    Forward(forward::Args),
    Key(key::Args),
    WhenFull(when_full::Args),
    ConfirmImage(confirm_image::Args),
    AuditRules(audit_rules::Args),
    Config(config::Args),
    Completions(completions::Args),
    Man(man::Args),
    Tree(tree::Args),
    Trace(trace::Args),
    Changes(changes::Args),
    Count(count::Args),
    New(new::Args),
    Report(report::Args),
    Detect(detect::Args),
    Export(export::Args),
    Evidence(evidence::Args),
    Expire(expire::Args),
    Hold(hold::Args),
    Policy(policy::Args),
    Attest(attest::Args),
    Doctor(doctor::Args),
    Image(image::Args),
    SecureBoot(secure_boot::Args),
    Unbind(unbind::Args),
}

impl Command {
    /// `top` describes the whole command line, for the commands that document it.
    pub fn run(self, top: fn() -> clap::Command) -> anyhow::Result<Outcome> {
        match self {
            Self::Provision(args) => provision::run(args),
            Self::Log(args) => log::run(args),
            Self::Verify(args) => verify::run(args),
            Self::Cosign(args) => cosign::run(args),
            Self::PublicKey(args) => public_key::run(args),
            Self::Status(args) => status::run(args),
            Self::Fetch(args) => fetch::run(args),
            Self::Index(args) => index::run(args),
            Self::Prune(args) => prune::run(args),
            Self::Forward(args) => forward::run(args),
            Self::Key(args) => key::run(args),
            Self::WhenFull(args) => when_full::run(args),
            Self::ConfirmImage(args) => confirm_image::run(args),
            Self::AuditRules(args) => audit_rules::run(args),
            Self::Config(args) => config::run(args),
            Self::Completions(args) => completions::run(args, top()),
            Self::Man(args) => man::run(args, top()),
            Self::Tree(args) => tree::run(args),
            Self::Trace(args) => trace::run(args),
            Self::Changes(args) => changes::run(args),
            Self::Count(args) => count::run(args),
            Self::New(args) => new::run(args),
            Self::Report(args) => report::run(args),
            Self::Detect(args) => detect::run(args),
            Self::Export(args) => export::run(args),
            Self::Evidence(args) => evidence::run(args),
            Self::Expire(args) => expire::run(args),
            Self::Hold(args) => hold::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Attest(args) => attest::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Image(args) => image::run(args),
            Self::SecureBoot(args) => secure_boot::run(args),
            Self::Unbind(args) => unbind::run(args),
        }
    }
}

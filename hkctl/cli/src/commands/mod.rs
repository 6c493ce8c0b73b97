//! One file a command, each with its `Args` and its `run`.

mod doctor;
mod image;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Doctor(doctor::Args),
    Image(image::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Doctor(args) => doctor::run(args),
            Self::Image(args) => image::run(args),
        }
    }
}

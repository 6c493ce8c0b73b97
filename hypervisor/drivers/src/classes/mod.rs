//! The descriptions of the controller classes.

mod ahci;
mod nvme;
mod sdhci;

use anyhow::{Context, Result};

use crate::class::Class;

pub const ALL: [&Class; 3] = [&nvme::CLASS, &ahci::CLASS, &sdhci::CLASS];

pub fn named(name: &str) -> Result<&'static Class> {
    let class = ALL.into_iter().find(|class| class.name == name);
    class.with_context(|| format!("there is no controller class named {name:?}"))
}

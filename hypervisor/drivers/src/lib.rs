//! Turns recordings of Linux's disk drivers into templates.

#![forbid(unsafe_code)]

pub mod class;
pub mod classes;
mod compile;
pub mod record;
mod synthesize;
pub mod trace;

use anyhow::{Context, Result, bail};

pub use compile::compile;
pub use synthesize::{blank, synthesize};

/// The shipped templates, by the name that the setting `disk.driver` gives.
pub const SHIPPED: [(&str, &str); 3] = [
    ("nvme", include_str!("../templates/nvme.template")),
    ("ahci", include_str!("../templates/ahci.template")),
    ("sdhci", include_str!("../templates/sdhci.template")),
];

/// The shipped template of this name, compiled for the boot image.
pub fn template(name: &str) -> Result<Vec<u8>> {
    let Some((_, text)) = SHIPPED.iter().find(|(shipped, _)| *shipped == name) else {
        let names = SHIPPED.map(|(name, _)| name).join(", ");
        bail!("there is no disk driver named {name:?}; the drivers are {names}");
    };
    compile(text).with_context(|| format!("the {name} template"))
}

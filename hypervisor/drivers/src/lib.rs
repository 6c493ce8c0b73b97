//! The templates of the log disk's drivers, and the tools that make one from a trace of Linux's
//! driver.
//!
//! The invariant: a template that comes from a trace is exactly what the committed trace gives, and
//! a test checks that.

#![forbid(unsafe_code)]

pub mod class;
pub mod classes;
mod compile;
mod mmc;
pub mod record;
mod synthesize;
pub mod trace;

use anyhow::{Context, Result, bail};
pub use compile::compile;
use mmc::Host;
pub use synthesize::{blank, synthesize};

/// The templates that the committed traces give, by the name of their class.
pub const RECORDED: [(&str, &str); 3] = [
    ("nvme", include_str!("../templates/nvme.template")),
    ("ahci", include_str!("../templates/ahci.template")),
    ("sdhci", include_str!("../tests/recorded-sdhci.template")),
];

/// The shipped templates, by the name that the setting `disk.driver` gives.
pub fn shipped() -> [(&'static str, String); 6] {
    let [nvme, ahci, _] = RECORDED.map(|(name, text)| (name, text.into()));
    [
        nvme,
        ahci,
        ("sdhci", mmc::template(Host::Standard)),
        ("sdhci-pio", mmc::template(Host::WithoutDma)),
        ("usdhc", mmc::template(Host::Usdhc)),
        ("rockchip", mmc::template(Host::Rockchip)),
    ]
}

/// The shipped template of this name, compiled for the boot image.
pub fn template(name: &str) -> Result<Vec<u8>> {
    let shipped = shipped();
    let Some((_, text)) = shipped.iter().find(|(shipped, _)| *shipped == name) else {
        let names = shipped.map(|(name, _)| name).join(", ");
        bail!("there is no disk driver named {name:?}; the drivers are {names}");
    };
    compile(text).with_context(|| format!("the {name} template"))
}

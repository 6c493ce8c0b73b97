//! What an examination finds. The fields are those of the JSON output.

use hk_abi::controller::Controller;
use hk_board::Promise;
use serde::{Serialize, Serializer};

use super::server::{SecureBoot, Tpm};

/// The advice for a machine that is unsuitable.
pub const EXTERNAL_RECORDER: &str =
    "An external recorder needs no EL2, SMMU or log disk on this machine: see docs/recorder.md.";

/// Whether the monitor would start on a board.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Suitable,
    /// The monitor starts only with `boot.allow_no_smmu`.
    WithoutDmaProtection,
    Unsuitable,
}

/// What `hkctl doctor` says of one board.
#[derive(Debug, Serialize)]
pub struct Report {
    pub model: String,
    pub verdict: Verdict,
    /// Why the monitor would not start.
    pub obstacles: Vec<String>,
    /// Each of the product's guarantees by its name, and whether it would hold.
    #[serde(serialize_with = "by_name")]
    pub promises: [(&'static str, Promise); 5],
    pub cpus: usize,
    /// The size of RAM. It is `None` in a tree that firmware has yet to complete.
    pub memory_bytes: Option<u64>,
    /// How much of it the monitor takes.
    pub set_aside_bytes: u64,
    pub gic_version: Option<u8>,
    /// The kind of UART on which the monitor would print.
    pub console: Option<&'static str>,
    /// Whether there is an enabled SMMU of a kind that the monitor drives.
    pub smmu: bool,
    /// The version of the first such SMMU.
    pub smmu_version: Option<u8>,
    /// The first of `pci_hosts`.
    pub pci_host: Option<String>,
    /// The PCI hosts on which a log controller can be.
    pub pci_hosts: Vec<String>,
    /// The disk controllers that could carry the log.
    pub log_controllers: Vec<LogController>,
    /// The one that the rest of the report assumes.
    pub log_controller: Option<String>,
    /// What can switch it off or take its pins, and stays under Linux's control.
    pub log_suppliers: Vec<Supplier>,
    /// The SMCs that Linux needs, for the setting `boot.vendor_calls`.
    pub vendor_calls: Vec<String>,
    pub withheld: Vec<Withheld>,
    pub limits: Vec<Limit>,
    /// What only a server has. It is `None` for a board with a device tree.
    pub server: Option<Server>,
}

impl Report {
    /// The entry of `log_controllers` that the report assumes, if it is among them.
    pub(super) fn assumed_controller(&self) -> Option<&LogController> {
        let assumed = self.log_controller.as_ref()?;
        self.log_controllers.iter().find(|found| found.controller == *assumed)
    }
}

/// A controller of a class that has a driver.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct LogController {
    /// For the setting `disk.driver`.
    pub driver: &'static str,
    /// For the setting `disk.controller`.
    pub controller: String,
    /// Its `compatible` string, or its PCI vendor and device.
    pub model: String,
    /// Whether the running host has a disk of its own on it.
    pub in_use: bool,
    /// The size of the largest disk that the running host finds on it.
    pub disk_bytes: Option<u64>,
    #[serde(skip)]
    pub place: Controller,
}

impl LogController {
    pub(super) fn new(driver: &'static str, place: Controller, model: String) -> Self {
        Self {
            driver,
            controller: place.to_string(),
            model,
            in_use: false,
            disk_bytes: None,
            place,
        }
    }
}

/// A device that gives the log controller a clock, a reset, power or pins.
#[derive(Debug, Serialize)]
pub struct Supplier {
    pub supply: &'static str,
    pub path: String,
}

/// A device that Linux would lose.
#[derive(Debug, Serialize)]
pub struct Withheld {
    pub path: String,
    pub compatible: String,
    pub reason: &'static str,
    /// `disk`, `bus` or `network`, if it is one of those.
    pub role: Option<&'static str>,
}

/// A promise that would not hold, or something else to know before installing.
#[derive(Debug, Serialize)]
pub struct Limit {
    /// A name that stays the same across releases, for scripts.
    pub name: &'static str,
    pub text: &'static str,
}

impl Limit {
    /// The limits that apply, of a table of whether each does, its name and its text.
    pub(super) fn select(table: &[(bool, &'static str, &'static str)]) -> Vec<Self> {
        table.iter().filter(|row| row.0).map(|&(_, name, text)| Self { name, text }).collect()
    }
}

/// The part of a report that is about UEFI and ACPI.
#[derive(Debug, Serialize)]
pub struct Server {
    pub secure_boot: SecureBoot,
    /// The subjects of the certificates in `PK`, `KEK` and `db` that are not the owner's.
    pub other_keys: Vec<String>,
    pub tpm: Tpm,
    /// The value for the setting `server.pci_windows`.
    pub pci_windows: Vec<String>,
    /// The value for the setting `server.registers`.
    pub registers: Vec<String>,
    /// What Linux would lose with the ACPI tables that are kept from it.
    pub lost_features: Vec<&'static str>,
}

fn by_name<S: Serializer>(promises: &[(&str, Promise)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(promises.iter().map(|&(name, promise)| (name, promise_name(promise))))
}

pub(super) fn promise_name(promise: Promise) -> &'static str {
    match promise {
        Promise::Holds => "holds",
        Promise::Fails => "fails",
        Promise::Unknown => "unknown",
    }
}

//! The report as text for people. Names from the firmware are escaped.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::doctor::report::promise_name;
use crate::doctor::{EXTERNAL_RECORDER, Report, Verdict, Withheld};

const WIDTH: usize = 96;
/// A day of 1,000 events a second. The benchmark's servers store about ten bytes for each.
const DAY_BYTES: u64 = 86_400 * 1000 * 10;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let model = if self.model.is_empty() { "This board" } else { &self.model };
        let verdict = match self.verdict {
            Verdict::Suitable => "can run Hitchhiker",
            Verdict::WithoutDmaProtection => "can run Hitchhiker, but without protection from DMA",
            Verdict::Unsuitable => "cannot run Hitchhiker",
        };
        writeln!(f, "{} {verdict}.", model.escape_debug())?;
        self.obstacles.iter().try_for_each(|obstacle| item(f, obstacle))?;
        if self.verdict == Verdict::Unsuitable {
            writeln!(f, "\n{EXTERNAL_RECORDER}")?;
        }
        self.facts(f)?;
        self.log_disk(f)?;
        self.withheld(f)?;
        writeln!(f, "\nLimits")?;
        self.limits.iter().try_for_each(|limit| item(f, limit.text))
    }
}

impl Report {
    fn facts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let memory = self.memory_bytes.map(|bytes| format!("{} MiB", bytes >> 20));
        let gic = self.gic_version.map(|version| format!("GICv{version}"));
        let smmu = self.smmu_version.map(|version| format!("SMMUv{version}"));
        let calls = format!("boot.vendor_calls = {:?}", self.vendor_calls);
        let pci =
            self.pci_host.as_ref().map(|_| self.pci_hosts.join(", ").escape_debug().to_string());
        let set_aside = format!("{} MiB", self.set_aside_bytes >> 20);
        let promises =
            self.promises.map(|(name, state)| format!("{name} {}", promise_name(state))).join(", ");
        writeln!(f)?;
        for (name, value) in [
            ("CPUs", self.cpus.to_string().as_str()),
            ("Memory", memory.as_deref().unwrap_or("unknown until the firmware fills it in")),
            ("Set aside", &set_aside),
            ("Interrupts", gic.as_deref().unwrap_or("no GICv2 or GICv3")),
            ("Console", self.console.unwrap_or("none that the monitor can use")),
            ("SMMU", smmu.as_deref().unwrap_or("none that the monitor can drive")),
            ("PCI", pci.as_deref().unwrap_or("no enabled host with plain ECAM")),
            ("SMCs", if self.vendor_calls.is_empty() { "none that Linux needs" } else { &calls }),
            ("Promises", &promises),
        ] {
            writeln!(f, "{name:<12}{value}")?;
        }
        let Some(server) = &self.server else { return Ok(()) };
        writeln!(f, "TPM         {}", server.tpm.text())?;
        writeln!(f, "Secure Boot {}", server.secure_boot.text())?;
        server.other_keys.iter().try_for_each(|key| item(f, &key.escape_debug().to_string()))
    }

    fn log_disk(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nLog disk (Linux loses the whole controller)")?;
        for found in &self.log_controllers {
            let settings =
                format!("driver = {:?}, controller = {:?}", found.driver, found.controller);
            let is_assumed = self.log_controller.as_ref() == Some(&found.controller);
            let mark = if is_assumed { " (assumed below)" } else { "" };
            let warning = if found.in_use { " (Linux is using a disk on it)" } else { "" };
            item(f, &format!("{}: {settings}{mark}{warning}", found.model.escape_debug()))?;
        }
        let lasts = self.assumed_controller().and_then(|found| found.disk_bytes).map(|bytes| {
            format!(
                " The assumed disk has {} GB: about {} days at that rate.",
                bytes / 1_000_000_000,
                bytes / DAY_BYTES
            )
        });
        let month = (30 * DAY_BYTES).div_ceil(1_000_000_000);
        let lasts = lasts.unwrap_or_default();
        item(
            f,
            &format!(
                "Allow {month} GB a month for every 1,000 events a second, and more for applications' logs.{lasts}"
            ),
        )?;
        for supplier in &self.log_suppliers {
            let (supply, path) = (supplier.supply, supplier.path.escape_debug());
            item(f, &format!("Linux controls its {supply}, at {path}."))?;
        }
        if self.pci_host.is_some() {
            item(
                f,
                "An NVMe, AHCI or SDHCI controller on PCI. If it shares a switch whose ports lack ACS, \
                 Linux loses that switch's other devices too.",
            )?;
        } else if self.log_controllers.is_empty() {
            return item(f, "No controller here has a driver. Another class needs a recording.");
        }
        item(f, "The shipped drivers have met only QEMU's controllers: expect to record your own.")
    }

    /// For each reason, the devices by their names without addresses, and how many have each name.
    fn withheld(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut reasons = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for Withheld { path, compatible, reason, role } in &self.withheld {
            let name = path.rsplit('/').next().unwrap_or(path);
            // A path in ACPI's namespace does not say what kind of device it names.
            let kind = if self.server.is_some() { compatible } else { name };
            let kind = (role.is_none(), kind.split('@').next().unwrap_or(kind));
            reasons.entry(reason).or_default().entry(kind).or_default().push(name);
        }
        writeln!(f, "\nWithheld from Linux")?;
        let features = self.server.as_ref().map_or(&[][..], |server| &server.lost_features);
        if !features.is_empty() {
            item(f, &format!("The ACPI tables for {}.", features.join("; ")))?;
        } else if reasons.is_empty() {
            item(f, "Nothing else.")?;
        }
        reasons.into_iter().try_for_each(|(reason, kinds)| {
            let names = kinds.into_iter().map(|((_, kind), names)| match names[..] {
                [name] if self.server.is_some() => {
                    format!("{} at {}", kind.escape_debug(), name.escape_debug())
                }
                [name] => name.escape_debug().to_string(),
                _ => format!("{} ({})", kind.escape_debug(), names.len()),
            });
            item(f, &format!("{}: {reason}", Vec::from_iter(names).join(", ")))
        })
    }
}

/// One entry of a list, wrapped.
fn item(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    let mut line = String::from("  -");
    for word in text.split(' ') {
        if line.len() + 1 + word.len() > WIDTH {
            writeln!(f, "{line}")?;
            line = "   ".into();
        }
        line = format!("{line} {word}");
    }
    writeln!(f, "{line}")
}

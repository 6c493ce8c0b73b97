//! The report for a reader. Names from the tree are escaped.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use hk_board::Promise;

use crate::{Report, Verdict, Withheld};

const WIDTH: usize = 96;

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
        let pci =
            self.pci_host.as_ref().map(|_| self.pci_hosts.join(", ").escape_debug().to_string());
        let set_aside = format!("{} MiB", self.set_aside_bytes >> 20);
        let promises =
            self.promises.map(|(name, state)| format!("{name} {}", promise(state))).join(", ");
        writeln!(f)?;
        for (name, value) in [
            ("CPUs", self.cpus.to_string().as_str()),
            ("Memory", memory.as_deref().unwrap_or("unknown until the firmware fills it in")),
            ("Set aside", &set_aside),
            ("Interrupts", gic.as_deref().unwrap_or("no GICv2 or GICv3")),
            ("Console", self.console.unwrap_or("none that the monitor can use")),
            ("SMMUv3", if self.smmu { "yes" } else { "none enabled" }),
            ("PCI", pci.as_deref().unwrap_or("no enabled host with plain ECAM")),
            ("Promises", &promises),
        ] {
            writeln!(f, "{name:<12}{value}")?;
        }
        Ok(())
    }

    fn log_disk(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nLog disk (Linux loses the whole controller)")?;
        for found in &self.log_controllers {
            let settings =
                format!("driver = {:?}, controller = {:?}", found.driver, found.controller);
            item(f, &format!("{}: {settings}", found.model.escape_debug()))?;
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

    fn withheld(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut kinds = BTreeMap::<_, Vec<&Withheld>>::new();
        for device in &self.withheld {
            kinds.entry((device.reason, &device.compatible)).or_default().push(device);
        }
        writeln!(f, "\nWithheld from Linux")?;
        if kinds.is_empty() {
            item(f, "Nothing else.")?;
        }
        kinds.into_iter().try_for_each(|((reason, _), devices)| {
            let more = if devices.len() > 1 {
                format!(" and {} more", devices.len() - 1)
            } else {
                String::new()
            };
            item(f, &format!("{}{more}: {reason}", devices[0].path.escape_debug()))
        })
    }
}

pub fn promise(promise: Promise) -> &'static str {
    match promise {
        Promise::Holds => "holds",
        Promise::Fails => "fails",
        Promise::Unknown => "unknown",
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

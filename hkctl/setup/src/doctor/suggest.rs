//! The settings that a board needs, as a file to start from.

use std::fmt::Write;

use hk_board::Promise;

use crate::doctor::{Report, Verdict};

impl Report {
    /// The settings as TOML, or `None` if no settings would make the board suitable.
    pub fn suggestion(&self) -> Option<String> {
        if self.verdict == Verdict::Unsuitable {
            return None;
        }
        let mut text = format!("# For {:?}.\n\n[disk]\n", self.model);
        let mut line = |line: &str| writeln!(text, "{line}").unwrap_or_default();
        if let Some(chosen) = self.assumed_controller() {
            line(&format!(
                "# Linux loses this controller, a {:?}, and every disk on it.",
                chosen.model
            ));
            if chosen.in_use {
                line("# Linux is using a disk on it now: move those files elsewhere first.");
            }
            line(&format!("driver = {:?}\ncontroller = {:?}", chosen.driver, chosen.controller));
        } else {
            line(
                "# Add a PCI disk for the log. `hkctl doctor --suggest` on the board then names it.",
            );
            line("# driver = \"nvme\"\n# controller = \"00:00.0/00.0\"");
        }

        line(
            "\n[store]\n# When the log disk is full, programs wait. With \"drop-new\", records are lost.",
        );
        line("when_full = \"block\"");

        line("\n[boot]");
        if self.verdict == Verdict::WithoutDmaProtection {
            line("# A hostile kernel can reach the log and its keys by DMA on this board.");
            line("allow_no_smmu = true");
        }
        if !self.promises.contains(&("entropy", Promise::Holds)) {
            line(
                "# Only if the boot says that there is no randomness, and the firmware cannot give any:",
            );
            line("# allow_no_entropy = true");
        }
        if !self.vendor_calls.is_empty() {
            line("# Linux asks the firmware for clocks and power through SCMI, or for the TPM.");
            line(&format!("vendor_calls = {:?}", self.vendor_calls));
        }
        if let Some(server) = &self.server {
            line("\n# Make these anew when the server's hardware or firmware changes.\n[server]");
            for (key, list) in
                [("pci_windows", &server.pci_windows), ("registers", &server.registers)]
            {
                line(&format!("{key} = ["));
                list.iter().for_each(|range| line(&format!("    {range:?},")));
                line("]");
            }
        }
        Some(text)
    }
}

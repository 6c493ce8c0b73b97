//! What to know before installing on a server, besides what holds for any board.

use super::{SecureBoot, Tpm};
use crate::doctor::{Limit, Server};

/// The general limits that a server's report leaves out, since their text is about device trees or
/// U-Boot.
pub const REPLACED: [&str; 3] = ["smmu_stage_2", "boot_loader", "entropy_unknown"];

/// The limits that apply to this server. `had` says whether the general limit of a name applied.
pub fn of(server: &Server, had: impl Fn(&str) -> bool) -> Vec<Limit> {
    let limits = [
        (
            had("smmu_stage_2"),
            "smmu_stage_2",
            "Each SMMU must have stage 2. ACPI does not say; the monitor checks at boot.",
        ),
        (
            had("entropy_unknown"),
            "entropy_unknown",
            "The CPUs lack RNDR. Unless the firmware gives random numbers, the monitor starts only \
             with boot.allow_no_entropy = true, and a copy of the log disk gives away later keys.",
        ),
        (
            server.secure_boot != SecureBoot::OwnersKeys,
            "secure_boot",
            "Until Secure Boot is on with only your own keys, root can reboot without the monitor. \
             `hkctl secure-boot keys` makes them.",
        ),
        (
            server.tpm == Tpm::None,
            "no_tpm",
            "With no TPM 2.0, a copy of the log disk can pose as the host, and only a checkpoint that \
             you keep shows a disk that was rolled back.",
        ),
        (
            true,
            "bmc",
            "Whoever controls the BMC can reset the server and change its firmware. If Linux can \
             reach it over PCI, USB or the network, it must ask for a password there.",
        ),
        (
            true,
            "aml_registers",
            "Linux does not show PCI's I/O ports, or the registers that only the firmware's AML uses. \
             It loses them unless you add them to [server]. The power button and the scaling of CPU \
             frequency may need them.",
        ),
        (
            true,
            "firmware_variables",
            "Linux loses the firmware's variables and capsule updates, so efibootmgr, mokutil and fwupd \
             will not work.",
        ),
    ];
    Limit::select(&limits)
}

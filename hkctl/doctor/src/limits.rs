//! The promises that would not hold, and the price of those that would.

use hk_board::{Board, Gic, Plan, Promise, Reason};

use crate::Limit;
use crate::host::Host;
use crate::tree::Tree;

/// Chips that were made without Arm's cryptographic extension. A tree does not say so itself.
const WITHOUT_AES: [&str; 4] =
    ["brcm,bcm2711", "brcm,bcm2837", "amlogic,meson-gxbb", "qcom,apq8016"];

pub fn of(tree: &Tree, board: &Board, plan: &Plan, host: Option<&Host>) -> Vec<Limit> {
    let has_aes = match host {
        Some(host) => Some(["aes", "pmull", "sha2"].iter().all(|feature| host.has(feature))),
        None => tree.compatible("/").iter().any(|chip| WITHOUT_AES.contains(chip)).then_some(false),
    };
    let withholds = |reason| plan.withheld.iter().any(|device| device.reason == reason);
    // One that no device is wired to guards nothing.
    let has_smmu =
        board.streams().next().is_some() || !board.iommus.is_empty() && !board.pci_hosts.is_empty();
    let limits = [
        (
            !has_smmu,
            "no_smmu",
            "No SMMUv3 guards any device, so a hostile kernel can use any device's DMA to read or change \
             sealed records, the monitor and the keys. The monitor starts only with \
             boot.allow_no_smmu = true.",
        ),
        (
            plan.promises.dma == Promise::Unknown,
            "smmu_stage_2",
            "The SMMUv3 must have stage 2. A device tree does not say; the monitor checks at boot.",
        ),
        (
            has_smmu && plan.promises.dma == Promise::Fails,
            "pci_bypasses_smmu",
            "No SMMUv3 translates every device of a PCI host, so the monitor cannot use one, and \
             starts only with boot.allow_no_smmu = true.",
        ),
        (
            has_aes == Some(false),
            "no_aes",
            "The CPUs lack the AES and SHA-2 instructions. The image needs the portable daemon, \
             which is slower.",
        ),
        (
            has_aes.is_none(),
            "aes_unknown",
            "A device tree does not say whether the CPUs have the AES and SHA-2 instructions. \
             Without them the image needs the portable daemon.",
        ),
        (
            plan.promises.entropy != Promise::Holds,
            "entropy_unknown",
            "No source of randomness is in sight. Unless the CPUs have RNDR, or the firmware gives \
             a TRNG or an rng-seed, the monitor starts only with boot.allow_no_entropy = true, \
             and a copy of the log disk gives away later keys.",
        ),
        (
            withholds(Reason::Watchdog),
            "watchdog",
            "Linux loses the watchdog, whose reset would skip the last drain. If the firmware \
             starts it, turn that off.",
        ),
        (
            matches!(board.gic, Some(Gic::V2 { .. })),
            "gic_v2",
            "With a GICv2 the monitor cannot own the deadline, so a hostile kernel can delay the \
             sealing and storing of its last records.",
        ),
        (
            board.its().is_empty() && withholds(Reason::MessageInterrupts),
            "no_msi",
            "Linux loses the MSI controller, which is not a GICv3's ITS. Devices use wired interrupts.",
        ),
        (
            board.console.is_none(),
            "no_console",
            "The console is neither a PL011 nor a 16550, so the monitor cannot say why a boot fails.",
        ),
        (
            true,
            "boot_loader",
            "Unless the boot loader is the locked U-Boot, in memory that Linux cannot write, root \
             can reboot without the monitor.",
        ),
        (true, "no_kvm", "The monitor takes EL2, so KVM will be gone."),
    ];
    limits.into_iter().filter(|limit| limit.0).map(|(_, name, text)| Limit { name, text }).collect()
}

//! The promises that would not hold, and the price of those that would.

use hk_board::{Board, Gic, Reason};

use crate::Limit;
use crate::host::Host;
use crate::tree::Tree;

/// Chips that were made without Arm's cryptographic extension. A tree does not say so itself.
const WITHOUT_AES: [&str; 4] =
    ["brcm,bcm2711", "brcm,bcm2837", "amlogic,meson-gxbb", "qcom,apq8016"];

/// Whether an SMMUv3 sees the DMA of every device that Linux keeps.
pub fn guards_dma(board: &Board) -> bool {
    board.smmu.is_some() && board.pci.as_ref().is_none_or(|host| host.first_stream.is_some())
}

pub fn of(tree: &Tree, board: &Board, host: Option<&Host>) -> Vec<Limit> {
    let has_aes = match host {
        Some(host) => Some(["aes", "pmull", "sha2"].iter().all(|feature| host.has(feature))),
        None => tree.compatible("/").iter().any(|chip| WITHOUT_AES.contains(chip)).then_some(false),
    };
    let has_entropy =
        tree.property("/chosen", "rng-seed").is_some() || host.is_some_and(|host| host.has("rng"));
    let withholds = |reason| board.devices.iter().any(|device| device.withheld == Some(reason));
    let limits = [
        (
            board.smmu.is_none(),
            "no_smmu",
            "No SMMUv3 is enabled, so a hostile kernel can use any device's DMA to read or change \
             sealed records, the monitor and the keys. The monitor starts only with \
             boot.allow_no_smmu = true.",
        ),
        (
            board.smmu.is_some(),
            "smmu_stage_2",
            "The SMMUv3 must have stage 2. A device tree does not say; the monitor checks at boot.",
        ),
        (
            board.smmu.is_some() && !guards_dma(board),
            "pci_bypasses_smmu",
            "The SMMUv3 does not translate every PCI device, so the monitor cannot use it, and \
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
            !has_entropy,
            "entropy_unknown",
            "No source of randomness is in sight. Unless the CPUs have RNDR, or the firmware gives \
             a TRNG or an rng-seed, two copies of one log disk would use the same keys.",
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

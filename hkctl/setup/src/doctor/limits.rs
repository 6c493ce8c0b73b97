//! The promises that would not hold, and the price of those that would.

use hk_abi::locked::Locked;
use hk_board::{Board, Device, Gic, IommuKind, Plan, Promise, Reason, Role};

use crate::doctor::host::Host;
use crate::doctor::tree::Tree;
use crate::doctor::{Limit, choice};

/// Chips that were made without Arm's cryptographic extension. A tree does not say so itself.
const WITHOUT_AES: [&str; 4] =
    ["brcm,bcm2711", "brcm,bcm2837", "amlogic,meson-gxbb", "qcom,apq8016"];

/// The limits that apply to this board under this plan.
pub fn of(
    tree: &Tree,
    board: &Board,
    plan: &Plan,
    host: Option<&Host>,
    settings: Option<&Locked>,
) -> Vec<Limit> {
    let has_aes = match host {
        Some(host) => Some(["aes", "pmull", "sha2"].iter().all(|feature| host.has(feature))),
        None => tree.compatible("/").iter().any(|chip| WITHOUT_AES.contains(chip)).then_some(false),
    };
    let withholds = |reason| plan.withheld.iter().any(|device| device.reason == reason);
    // An SMMU that no device is wired to guards nothing.
    let has_smmu =
        board.streams().next().is_some() || !board.iommus.is_empty() && !board.pci_hosts.is_empty();
    let is_exposed = board.iommus.iter().all(|iommu| iommu.is_exposed);
    let is_guarded = plan.promises.dma != Promise::Fails;
    let is_unused = has_smmu && !is_exposed && !is_guarded;
    let has_untranslated_host = board.pci_hosts.iter().any(|host| host.streams.is_none());
    let kept = || plan.devices.iter().map(|&index| &board.devices[index]);
    let is_network = |device: &Device| device.role == Role::Network;
    let is_listed = |id: &u32| settings.is_some_and(|settings| settings.vendor_calls.contains(id));
    let limits = [
        (
            !has_smmu,
            "no_smmu",
            "No SMMU guards any device, so a hostile kernel can use any device's DMA to read or change \
             sealed records, the monitor and the keys. The monitor starts only with \
             boot.allow_no_smmu = true.",
        ),
        (
            has_smmu && is_exposed,
            "smmu_exposed",
            "Linux needs a controller that can reset the SMMU or get round it, so a hostile kernel can \
             reach everything by DMA. The monitor starts only with boot.allow_no_smmu = true.",
        ),
        (
            is_unused && has_untranslated_host,
            "pci_bypasses_smmu",
            "No SMMU translates every device of a PCI host, so the monitor cannot use one, and \
             starts only with boot.allow_no_smmu = true.",
        ),
        (
            is_unused && !has_untranslated_host,
            "smmu_unused",
            "The SMMU would cost Linux every disk, or devices that boot.allow_no_smmu = true lets it \
             keep. So it stays off, and a hostile kernel can reach everything by DMA.",
        ),
        (
            plan.promises.dma == Promise::Unknown,
            "smmu_stage_2",
            "The SMMU must have stage 2. A device tree does not say; the monitor checks at boot.",
        ),
        (
            plan.iommus.iter().any(|&index| board.iommus[index].kind != IommuKind::SmmuV3),
            "smmu_model_only",
            "The driver for the SMMUv1 and v2 has run only against a model of their registers.",
        ),
        (
            is_guarded && choice::keeps_system_controllers(board, plan),
            "system_controllers",
            "Linux keeps the chip's clock, reset and system controllers. The monitor holds the bits that \
             it knows to affect the SMMU. One that it does not know could undo the protection from DMA.",
        ),
        (
            !plan.log_suppliers.is_empty(),
            "log_can_be_stopped",
            "A hostile kernel can stop the log disk through its clocks, resets or power, or through what \
             feeds them. Records that are sealed but not yet stored are then lost at the next reset.",
        ),
        (
            choice::exposes_pins(plan),
            "log_pins",
            "Linux keeps the log controller's pins. A hostile kernel that makes them GPIOs can read and \
             rewrite the log disk, its keys included.",
        ),
        (
            plan.log_controller.is_some() && !choice::leaves_a_disk(board, plan),
            "no_root_disk",
            "Linux keeps no disk controller, USB or PCI, so its root must be on the network or in memory.",
        ),
        (
            board.devices.iter().any(is_network) && !kept().any(is_network),
            "no_built_in_network",
            "Linux loses the chip's own network controllers. It needs an adapter on PCI or USB.",
        ),
        (
            !tree.scmi_calls().iter().all(is_listed),
            "scmi",
            "Linux asks the firmware for clocks and power through SCMI, which the monitor refuses unless \
             boot.vendor_calls lists the call. A hostile kernel then gets all that SCMI offers.",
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
            "Linux loses the MSI controller, which is neither an ITS nor a GICv2m. Devices use wired interrupts.",
        ),
        (
            board.console.is_none(),
            "no_console",
            "The monitor cannot drive the console's UART, so it cannot say why a boot fails.",
        ),
        (
            true,
            "boot_loader",
            "Unless the boot loader is the locked U-Boot, in memory that Linux cannot write, root \
             can reboot without the monitor.",
        ),
        (true, "no_kvm", "The monitor takes EL2, so KVM will be gone."),
    ];
    Limit::select(&limits)
}

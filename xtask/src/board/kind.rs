//! The boards that a machine can have.

/// One of the machines that QEMU plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    /// QEMU's `virt`, with every device on its one root bus.
    Virt,
    /// The same with a second PCI host, and with devices behind root ports.
    VirtPcie(LogPlace),
    /// `virt` under edk2, with ACPI and Secure Boot. That firmware starts the image, whatever the
    /// [`crate::Loader`].
    VirtUefi,
    /// QEMU's `sbsa-ref` server, under TF-A and U-Boot's UEFI, with ACPI. It too ignores
    /// [`crate::Loader`].
    Sbsa,
    /// `virt` with the Realm extension, under TF-A. It has its own CPU, monitor and way to boot.
    Rme,
    /// A cloud's virtual machine, with no EL2, SMMU or log disk. An external recorder keeps its log.
    Vm,
    /// QEMU's models of real boards, which have their own CPUs and keep the log on an SD card.
    Raspi4b,
    Imx8mp,
    Versal,
}

impl Board {
    pub(crate) fn is_uefi(self) -> bool {
        matches!(self, Self::VirtUefi | Self::Sbsa)
    }
}

/// What lies between the second host's first root port and the log controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogPlace {
    /// Nothing.
    RootPort,
    /// A switch with no other device.
    Switch,
    /// A switch whose second port has Linux's NVMe disk. Without `acs`, its ports could pass
    /// requests to each other unseen by the SMMU.
    SharedSwitch { acs: bool },
}

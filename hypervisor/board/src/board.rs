//! A board as plain data that names no firmware. A reader only describes it, and the plan decides.

use alloc::string::String;
use alloc::vec::Vec;

use hk_platform::Span;
use hk_platform::setup::{CardClock, Console, Guard};
use hk_platform::translation::AddressSize;

use crate::StreamMatch;

#[derive(Clone, Debug, Default)]
pub struct Board {
    pub model: String,
    /// The RAM. It is empty in a description that firmware has yet to complete.
    pub memory: Vec<Span>,
    /// Memory that the firmware keeps for itself.
    pub firmware_memory: Vec<Span>,
    /// Memory that the firmware has set aside for one of Linux's drivers.
    pub driver_memory: Vec<Span>,
    pub stream_memory: Vec<StreamMemory>,
    pub cpus: Vec<Cpu>,
    pub psci_by_smc: bool,
    /// The firmware's spin-table. If there is one, the monitor offers Linux a PSCI of its own.
    pub spin_table: Option<SpinTable>,
    pub console: Option<Console>,
    pub gic: Option<Gic>,
    pub iommus: Vec<Iommu>,
    /// The hosts with plain ECAM. Any other is among the devices.
    pub pci_hosts: Vec<PciHost>,
    /// The DesignWare hosts. Each is among the devices too.
    pub designware: Vec<DesignWare>,
    /// The other devices. Parents come before their children.
    pub devices: Vec<Device>,
    /// The registers of devices that the firmware calls disabled, and that may do DMA all the same.
    pub disabled_masters: Vec<Span>,
    pub probed: Probed,
}

/// What only the running board can tell. `None` is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probed {
    pub address_size: Option<AddressSize>,
    /// Whether the CPUs have the GICv3's system registers.
    pub gic_registers: Option<bool>,
    pub entropy: Option<bool>,
    pub locked_loader: Option<bool>,
    /// Where the monitor's memory goes, if the firmware's own can move from boot to boot.
    pub room: Option<Span>,
    /// Whether Linux finds its devices in AML, which the loader neither reads nor edits.
    pub is_acpi: bool,
}

#[derive(Clone, Debug)]
pub struct Cpu {
    /// The affinity fields of its MPIDR.
    pub affinity: u64,
    /// How it starts, if not by the board's PSCI or spin-table.
    pub other_start: Option<String>,
}

/// Firmware that keeps each CPU reading a word, and jumping to the address that it finds there.
#[derive(Clone, Debug)]
pub struct SpinTable {
    /// The addresses of those words. CPUs may share one.
    pub releases: Vec<u64>,
    /// The Raspberry Pi's watchdog, by which it resets and powers off.
    pub watchdog: Option<Span>,
}

#[derive(Clone, Debug)]
pub enum Gic {
    V2 { distributor: Span, cpu_interface: Span },
    V3(GicV3),
}

/// A GICv3 or a GICv4.
#[derive(Clone, Debug)]
pub struct GicV3 {
    pub distributor: Span,
    /// Each region holds redistributors in a row.
    pub redistributors: Vec<Span>,
    /// The distance between two of them, if it is more than their frames.
    pub stride: Option<u64>,
    /// The interrupt id of the EL2 timer.
    pub timer: Option<u32>,
    /// The interrupt id by which the list registers ask for more.
    pub maintenance: Option<u32>,
    pub its: Vec<Its>,
}

#[derive(Clone, Copy, Debug)]
pub struct Its {
    pub registers: Span,
    /// One more than the highest device id that can reach it.
    pub device_ids: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IommuKind {
    SmmuV1,
    SmmuV2,
    /// Arm's SMMUv2, which has errata of its own.
    Mmu500,
    #[default]
    SmmuV3,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Iommu {
    pub registers: Span,
    pub kind: IommuKind,
    /// The bits of a stream id that do not tell devices apart.
    pub ignored_bits: u64,
    /// Whether Linux could have it reset or bypassed, through a controller that Linux needs.
    pub is_exposed: bool,
    /// Once probed: the size of its stage 2's addresses, with no bits if it has none that will do.
    pub address_size: Option<AddressSize>,
}

/// A run of stream ids at one of [`Board::iommus`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streams {
    pub iommu: usize,
    pub ids: Span,
}

/// Memory that some streams must keep reaching, such as a management controller's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamMemory {
    pub streams: Vec<Streams>,
    pub memory: Vec<Span>,
}

#[derive(Clone, Debug)]
pub struct PciHost {
    pub name: String,
    pub segment: u16,
    /// Its ECAM, which starts with the root bus.
    pub configuration: Span,
    /// The ids of the requesters on its buses.
    pub requesters: Span,
    pub windows: Vec<Window>,
    /// If one IOMMU translates all `requesters`: a stream for each, or one that they share.
    pub streams: Option<Streams>,
}

/// A PCI host on the DesignWare core. Linux drives it, through a filter. It cannot carry the log,
/// because Linux has its PHY and its reset.
#[derive(Clone, Debug)]
pub struct DesignWare {
    /// The name of its [`Device`].
    pub name: String,
    pub segment: u16,
    /// The core's registers.
    pub dbi: Span,
    /// Shows the configuration space of one function at a time.
    pub configuration: Span,
    pub requesters: Span,
    pub windows: Vec<Span>,
    /// Whether stream ids come from a table in `dbi`, which the boot loader fills and Linux cannot
    /// reach. If not, they come from bus numbers.
    pub stream_table_is_fixed: bool,
}

/// Addresses that a PCI host forwards.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Whether it takes BARs that are 32 bits wide and not prefetchable.
    pub is_low_memory: bool,
    /// Where it starts, as the bus's devices see it.
    pub bus_address: u64,
    pub span: Span,
}

/// Anything with registers, other than what [`Board`] names one by one.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: String,
    pub model: String,
    /// The place in [`Board::devices`] of the device that it is part of.
    pub parent: Option<usize>,
    pub registers: Vec<Span>,
    pub role: Role,
    pub dma: Dma,
    /// What it could do to the monitor, DMA apart.
    pub hazard: Option<Reason>,
    pub suppliers: Vec<Supplier>,
    /// Those of its registers through which Linux could get round the IOMMUs.
    pub dma_guards: Vec<Guard>,
    /// The bits of a pin controller that keep its pins its own; empty if they are not known.
    pub pin_guards: Vec<Guard>,
    /// The bits that switch its own clocks, resets and power, as far as they are known.
    pub supply_guards: Vec<Guard>,
    pub card_clock: Option<CardClock>,
}

/// What Linux uses a device for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Disk,
    /// A USB controller, or a PCI host that the monitor does not filter.
    Bus,
    Network,
    /// It turns the messages that devices write to it into wired interrupts.
    Doorbell,
    #[default]
    Other,
}

/// What gives a device something that software can switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Supplier {
    pub supply: Supply,
    pub name: String,
    /// The place in [`Board::devices`] of the device that it is, or is part of. Firmware has none.
    pub device: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Clock,
    Reset,
    PowerDomain,
    Regulator,
    Phy,
    Pins,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Dma {
    /// It never writes to memory by itself.
    Never,
    Translated(Vec<Streams>),
    /// It may reach memory past every IOMMU.
    #[default]
    Direct,
}

/// Why Linux does not get a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Flash,
    FirmwareConfiguration,
    Watchdog,
    PowerControl,
    MessageInterrupts,
    Iommu,
    Debug,
    UncheckedDma,
    LogController,
    SharedStream,
    SharedRegisters,
    LostSupplier,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Flash => "it can hold the boot loader",
            Self::FirmwareConfiguration => "it does DMA past the SMMU, and feeds the boot loader",
            Self::Watchdog => "it resets the board without a drain",
            Self::PowerControl => "it can cut the power without a drain",
            Self::MessageInterrupts => "it may write to memory past the SMMU",
            Self::Iommu => "the monitor keeps the translation of DMA to itself",
            Self::Debug => "it can watch or halt the CPUs, even in the monitor",
            Self::UncheckedDma => "it may do DMA that no SMMU sees",
            Self::LogController => "it carries the log",
            Self::SharedStream => "the SMMU cannot tell its DMA from the log controller's",
            Self::SharedRegisters => "its registers are among those of a withheld device",
            Self::LostSupplier => "it needs a clock, reset, power domain or PHY that is withheld",
        }
    }
}

impl Board {
    /// The address of the watchdog by which the monitor ends the board, or zero.
    pub fn watchdog(&self) -> u64 {
        self.spin_table.as_ref().and_then(|table| table.watchdog).map_or(0, |span| span.start)
    }

    /// The words of its spin-table.
    pub fn releases(&self) -> &[u64] {
        self.spin_table.as_ref().map_or(&[], |table| &table.releases)
    }

    pub fn gic_v3(&self) -> Option<&GicV3> {
        match &self.gic {
            Some(Gic::V3(gic)) => Some(gic),
            _ => None,
        }
    }

    pub fn its(&self) -> &[Its] {
        self.gic_v3().map_or(&[], |gic| &gic.its)
    }

    /// Whether an IOMMU would take some stream of one run for a stream of the other.
    pub fn confuses(&self, one: &Streams, other: &Streams) -> bool {
        let matches = |ids| StreamMatch::covering(ids, self.iommus[one.iommu].ignored_bits);
        one.iommu == other.iommu
            && matches(one.ids).any(|own| matches(other.ids).any(|other| own.overlaps(other)))
    }

    /// The streams of every device and PCI host.
    pub fn streams(&self) -> impl Iterator<Item = Streams> {
        let of_devices = self.devices.iter().flat_map(Device::streams).copied();
        of_devices.chain(self.pci_hosts.iter().filter_map(|host| host.streams))
    }
}

impl GicV3 {
    /// The distributor's registers and the redistributors'.
    pub fn frames(&self) -> impl Iterator<Item = Span> {
        self.redistributors.iter().copied().chain([self.distributor])
    }
}

impl Device {
    pub fn streams(&self) -> &[Streams] {
        match &self.dma {
            Dma::Translated(streams) => streams,
            _ => &[],
        }
    }
}

impl Role {
    /// Whether Linux's own disk can be on it.
    pub fn can_boot(self) -> bool {
        matches!(self, Self::Disk | Self::Bus)
    }
}

impl Supply {
    /// Whether Linux's drivers refuse to start without it.
    pub fn is_essential(self) -> bool {
        !matches!(self, Self::Regulator | Self::Pins)
    }
}

//! What the loader leaves for the monitor: plain data, with no trace of the firmware's formats.
//!
//! The two are built together and signed as one image, so the layout has no version.

use alloc::vec::Vec;
use core::marker::PhantomData;

use hk_abi::clock::Clock;
use hk_abi::locked::Locked;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::pci::{Function, RID};
use crate::register::Frame;
use crate::translation::AddressSize;
use crate::{Bus, PAGE, Span};

pub const STACK_BYTES: u64 = 64 * 1024;
/// The size of each lane's outbox, where its seals wait for the staging ring.
pub const OUTBOX_BYTES: u64 = 512 * 1024;
/// The size of [`Setup::spare_tables`]. Each page of the collector's module may need a table.
pub const SPARE_TABLE_BYTES: u64 = 512 * 1024;
/// How many devices can send messages through one ITS at a time.
pub const MAX_ITS_DEVICES: usize = 1024;

/// Makes each struct one that can be written to memory and read back.
macro_rules! plain {
    ($($item:item)+) => {$(
        #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        $item
    )+};
}

plain! {
    /// The first bytes of the monitor's own file, which the loader copies to [`Layout::monitor`].
    pub struct MonitorHeader {
        /// A branch to the code that the loader jumps to.
        pub entry: u32,
        /// Not zero if it runs as the realm manager, and protects by granules.
        pub is_realm: u32,
        pub code_bytes: u64,
        pub file_bytes: u64,
    }

    pub struct Setup {
        pub console: Console,
        pub clock: Clock,
        /// The locked settings, with the deadline's owner resolved.
        pub locked: Locked,
        /// Not zero if a reset would bring back an older image.
        pub on_trial: u64,
        /// The seed of the daemon's randomness. The monitor wipes it once it has read it.
        pub seed: List<[u8; 32]>,
        pub layout: Layout,

        /// The root of the monitor's own stage 1 tables.
        pub own_space: u64,
        /// The address size of Linux's stage 2 and of the daemon's.
        pub address_size: AddressSize,
        /// The root of Linux's stage 2 tables, or zero if the monitor is in the realm.
        pub linux_space: u64,
        pub daemon_space: u64,
        /// The descriptors of the pool's pages in a row: in Linux's stage 2, or else in `own_space`.
        pub pool_descriptors: u64,
        /// What a monitor in the realm has yet to take from the normal world.
        pub granules: [Span; 3],
        /// Room for the tables that take the place of blocks, around the pages that are watched.
        pub spare_tables: Span,
        /// All that the monitor may touch when Linux names an address.
        pub linux_ram: List<Span>,
        pub kernel: u64,

        /// The daemon's image, which is empty if the loader refused it.
        pub daemon_image: Span,
        pub template: List<u8>,
        /// The log controller's registers; empty if it was not found.
        pub controller: Span,
        pub card_clock: CardClock,
        /// The bus address at which the log controller finds [`Layout::dma`].
        pub log_buffers: u64,
        /// The boot's record, as an encoded note.
        pub boot_note: Span,

        /// Each CPU's affinity. Its place here is its index and its lane, and the boot CPU is first.
        pub cpus: List<u64>,
        /// The release addresses of the firmware's spin-table; empty if the firmware has PSCI.
        pub releases: List<u64>,
        /// The Raspberry Pi's watchdog, if the monitor has to reset the board by it; or zero.
        pub watchdog: u64,
        pub gic: Gic,
        pub smmus_v2: List<SmmuV2>,
        pub smmus_v3: List<SmmuV3>,
        pub pci_hosts: List<PciHost>,
        pub guards: List<Guard>,
        pub designware: List<DesignWare>,
        /// The registers that the recording build traces. Other builds have none.
        pub taps: List<Tap>,
        /// Addresses at which Linux may look for a device, and finds none.
        pub unlisted: List<Span>,
    }

    /// Where everything lies in physical memory.
    pub struct Layout {
        /// Linux's device tree, in ordinary RAM just below `memory`.
        pub linux_tree: Span,
        /// The monitor's memory, which holds all of the following.
        pub memory: Span,
        pub pool: Span,
        pub lane_bytes: u64,
        /// Translation tables, and the SMMUs' tables and queues.
        pub tables: Span,
        /// The tables of the redistributors and of each ITS.
        pub gic_tables: Span,
        pub outboxes: Span,
        pub stacks: Span,
        pub heap: Span,
        /// Starts with the [`Setup`], and holds its lists.
        pub setup: Span,
        pub monitor: Span,
        pub daemon_image: Span,
        pub daemon_ram: Span,
        pub staging: Span,
        /// All that the log controller may reach, and the part of it that the daemon shares.
        pub dma: Span,
        pub transfer: Span,
        pub handoff: Span,
        pub relay: Span,
        pub boot_info: Span,
    }

    /// A UART.
    #[derive(PartialEq, Eq)]
    pub struct Console {
        /// Zero if there is none.
        pub base: u64,
        /// A [`UartKind`].
        pub kind: u32,
        /// The distance between registers and the size of an access, in bytes.
        pub stride: u16,
        pub width: u16,
    }

    /// A GICv3. A GICv2 needs no filter, and leaves all of this zero.
    pub struct Gic {
        pub distributor: Span,
        /// Sorted by address.
        pub redistributors: List<Redistributor>,
        /// The ids of the EL2 timer's interrupt and of the maintenance interrupt, if the monitor
        /// owns the deadline.
        pub own_interrupts: [u32; 2],
        /// The LPI configuration table; empty if Linux gets no ITS.
        pub properties: Span,
        pub its: List<Its>,
    }

    pub struct Redistributor {
        pub frames: Span,
        pub affinity: u64,
        pub processor_number: u64,
        /// Its LPI pending table, or zero.
        pub pending: u64,
    }

    /// An ITS whose tables and queue are in place.
    pub struct Its {
        pub base: u64,
        pub queue: Span,
        /// Room for the devices' interrupt translation tables.
        pub itts: Span,
        /// How many ids its device table and its collection table hold.
        pub devices: u64,
        pub collections: u64,
    }

    /// An SMMUv1 or v2 that the loader has set up.
    pub struct SmmuV2 {
        pub base: u64,
        /// The size of its register pages.
        pub page_bytes: u64,
        /// The address of its first context bank, and how many are in use.
        pub first_bank: u64,
        pub banks: u64,
    }

    /// An SMMUv3 that the loader has set up.
    pub struct SmmuV3 {
        pub base: u64,
        pub events: Span,
    }

    pub struct PciHost {
        /// Its ECAM, which starts with the root bus.
        pub configuration: Span,
        pub segment: u64,
        /// The ids of the requesters on its buses.
        pub requesters: Span,
        /// Not zero if an SMMU translates their DMA.
        pub is_translated: u64,
        /// Requester ids that read as absent: the log controller's slot, or the highest bridge that
        /// leads to nothing of Linux's; and the buses below.
        pub hidden: [Span; 2],
        /// The bridges above those, from the root down.
        pub shared: List<SharedBridge>,
        /// Bus addresses that nothing of Linux's may decode: the log controller's, and its buffers'.
        pub reserved: [Span; 2],
    }

    /// A PCI host with no ECAM, which Linux drives.
    pub struct DesignWare {
        /// Its `configuration` is the window for one function. Nothing on it is hidden or reserved.
        pub host: PciHost,
        /// The core's registers.
        pub dbi: Span,
        /// The CPU's addresses that it may forward.
        pub windows: List<Span>,
    }

    /// A bridge that leads both to the log controller and to devices of Linux's.
    pub struct SharedBridge {
        pub requester: u64,
        pub secondary_bus: u64,
        /// Not zero if the next bridge on the way to the log controller has ACS.
        pub isolates: u64,
    }

    /// Registers of Linux's in a page that traps. Where guards overlap, all of them apply.
    #[derive(Default, PartialEq, Eq)]
    pub struct Guard {
        pub span: Span,
        /// The bits of each word that Linux cannot change.
        pub held: u32,
        /// Not zero if a withheld device shares them. They then read as zero and ignore writes.
        pub is_blank: u16,
        /// Not zero if the upper half of a word says which bits of the lower half a write changes,
        /// as on Rockchip's chips. It is the upper half that is then held.
        pub has_write_mask: u16,
    }

    /// A register outside the log controller that sets its card's clock.
    #[derive(Default, PartialEq, Eq)]
    pub struct CardClock {
        /// Zero if there is none.
        pub register: u64,
        /// What to write for at most 400 kHz, and for at most 25 MHz.
        pub values: [u32; 2],
    }

    /// Addresses that the recording build traps, because a controller's registers may lie there.
    pub struct Tap {
        pub span: Span,
        /// On PCI, the address of the controller's BAR, and the bus's address for `span`.
        pub bar: u64,
        pub bus_address: u64,
    }
}

hk_abi::coded! {
    pub enum UartKind: u32 {
        Pl011 = 0 => "PL011",
        Ns16550 = 1 => "16550",
        Imx = 2 => "i.MX",
        Lpuart = 3 => "LPUART",
        Cadence = 4 => "Cadence",
        Meson = 5 => "Meson",
        Armada3700 = 6 => "Armada 3700",
    }
}

/// An array in [`Layout::setup`].
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct List<T>(pub Span, pub PhantomData<T>);

impl<T: FromBytes + IntoBytes> List<T> {
    pub fn read(self, bus: &dyn Bus) -> Vec<T> {
        let count = self.0.len() as usize / size_of::<T>();
        let mut items: Vec<T> = (0..count).map(|_| FromZeros::new_zeroed()).collect();
        bus.read(self.0.start, items.as_mut_bytes());
        items
    }
}

impl Console {
    /// The addresses that cover the registers of every kind of UART.
    pub fn registers(self) -> Span {
        Span::new(self.base, 256)
    }
}

impl CardClock {
    /// The addresses of the register, if there is one.
    pub fn registers(self) -> Option<Span> {
        (self.register != 0).then(|| Span::new(self.register, 4))
    }
}

impl Guard {
    pub fn read_only(span: Span) -> Self {
        Self { span, held: u32::MAX, ..Self::default() }
    }
}

impl SmmuV2 {
    /// The page with each bank's attributes.
    pub fn attributes<'a>(&self, bus: &'a dyn Bus) -> Frame<'a> {
        Frame { bus, base: self.base + self.page_bytes }
    }

    pub fn bank<'a>(&self, bus: &'a dyn Bus, index: u64) -> Frame<'a> {
        Frame { bus, base: self.first_bank + index * self.page_bytes }
    }
}

impl PciHost {
    /// The address of the configuration space of one of its requesters.
    pub fn configuration_of(&self, requester: u64) -> u64 {
        self.configuration.start + (requester - self.requesters.start) * PAGE
    }

    pub fn function<'a>(&self, bus: &'a dyn Bus, requester: u64) -> Function<'a> {
        Function(Frame { bus, base: self.configuration_of(requester) })
    }

    pub fn last_bus(&self) -> u64 {
        RID::BUS.read(self.requesters.end - 1)
    }
}

//! Who gets each range, stream and interrupt of a board, and which promises then hold.

mod layout;
mod registers;
mod sharing;
mod streams;

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::MAX_CPUS;
use hk_abi::locked::{DeadlineOwner, Locked, flags};
use hk_platform::setup::{CardClock, Guard, Layout};
use hk_platform::translation::AddressSize;
use hk_platform::{Span, subtract};

pub use self::layout::sizes;
use self::sharing::Sharing;
pub use self::sharing::{LogController, Withheld};
use crate::{Board, GicV3, StreamMemory, Supplier};

#[derive(Clone, Debug)]
pub struct Plan {
    /// Why the monitor does not start. The rest of the plan is what it would be without these.
    pub refusals: Vec<Refusal>,
    pub promises: Promises,
    /// Where the monitor's memory is. It starts at zero if the board's memory is unknown or too
    /// small.
    pub layout: Layout,
    /// The address size of Linux's stage 2 and of the daemon's. The CPUs can reach nothing beyond.
    pub address_size: AddressSize,
    /// The address size of the IOMMUs' tables.
    pub dma_address_size: AddressSize,
    /// The EL2 timer's interrupt and the maintenance interrupt, if the monitor owns the deadline.
    pub own_interrupts: Option<[u32; 2]>,
    /// Which of the board's IOMMUs the monitor turns on. With none, DMA reaches everything.
    pub iommus: Vec<usize>,
    pub log_controller: Option<LogController>,
    /// Where the log controller finds its buffers. Its driver gives it addresses of 32 bits.
    pub log_buffers: Span,
    /// What supplies the log controller and stays under Linux's control.
    pub log_suppliers: Vec<Supplier>,
    pub card_clock: CardClock,
    /// The withheld devices whose clocks and power an honest Linux is told to leave on.
    pub kept_alive: Vec<String>,
    /// Which of the board's devices and PCI hosts Linux keeps.
    pub devices: Vec<usize>,
    pub pci_hosts: Vec<usize>,
    pub withheld: Vec<Withheld>,
    /// What Linux may read, write and run.
    pub linux_ram: Vec<Span>,
    /// What it may read and write besides: the memory that firmware has set aside for its drivers.
    pub driver_memory: Vec<Span>,
    /// Reserved memory that these streams reach besides Linux's, and no other stream does.
    pub stream_spaces: Vec<StreamMemory>,
    /// The registers and PCI windows that it may reach with no filter, in whole pages.
    pub linux_devices: Vec<Span>,
    /// The registers that it reaches through the monitor.
    pub guards: Vec<Guard>,
    /// The registers that its devices may write messages to, besides each ITS's.
    pub doorbells: Vec<Span>,
    /// Under ACPI, the addresses of which the board says nothing. AML may name a device there.
    pub unlisted: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Holds,
    Fails,
    /// Only the running board can tell.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promises {
    /// No device's DMA reaches protected memory.
    pub dma: Promise,
    /// Root cannot boot without the monitor.
    pub loader: Promise,
    /// The monitor keeps the deadline, whatever Linux does.
    pub deadline: Promise,
    /// A copy of the log disk does not give away later keys.
    pub entropy: Promise,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the firmware offers no PSCI 0.2 or later by SMC, and no spin-table")]
    NoPsci,
    #[error(
        "a CPU starts by {0:?} in a way that the monitor cannot take over, so Linux could start it at EL2"
    )]
    OtherStart(String),
    #[error("{0} CPUs: the monitor runs 1 to {MAX_CPUS}")]
    CpuCount(usize),
    #[error("the interrupt controller is neither a GICv2 nor a GICv3")]
    NoGic,
    #[error("there is memory beyond the {0} bits of address that the monitor can map here")]
    HighMemory(u64),
    #[error("there are no {0} free bytes of memory in a row")]
    NoMemory(u64),
    #[error("the firmware reserves memory for {0} groups of streams; the most is {max}", max = streams::MAX_SPACES)]
    StreamSpaces(usize),
    #[error("the firmware keeps some of the monitor's place in memory, which is {0}")]
    PlaceTaken(Span),
    #[error("no SMMU with stage 2 guards this board's DMA; boot.allow_no_smmu accepts that")]
    NoSmmu,
    #[error("the board has no source of randomness; boot.allow_no_entropy accepts that")]
    NoEntropy,
    #[error(
        "deadline_owner = \"monitor\" needs a GICv3 with an EL2 timer, and this board has none"
    )]
    NoOwnDeadline,
}

impl Refusal {
    /// Whether another setting would let the monitor start.
    pub fn depends_on_settings(&self) -> bool {
        matches!(self, Self::NoSmmu | Self::NoEntropy | Self::NoOwnDeadline)
    }
}

impl From<Option<bool>> for Promise {
    fn from(holds: Option<bool>) -> Self {
        holds.map_or(Self::Unknown, |holds| if holds { Self::Holds } else { Self::Fails })
    }
}

impl Plan {
    pub fn new(board: &Board, locked: &Locked) -> Self {
        let reach = board.probed.address_size.unwrap_or(AddressSize::LARGEST);
        let set_aside = [board.firmware_memory.as_slice(), &board.driver_memory].concat();
        let set_aside = Vec::from_iter(set_aside.into_iter().map(Span::pages));
        let free = subtract(board.memory.iter().map(|bank| bank.pages()), &set_aside);
        let room = board.probed.room.as_ref().map_or(free.as_slice(), core::slice::from_ref);
        let (layout, fits) = layout::place(board, locked.lane_bytes.into(), room);
        let needed = Span { start: layout.linux_tree.start, ..layout.memory };
        let is_taken = fits && !free.iter().any(|free| free.covers(needed));

        let firmware = board.firmware_memory.iter().map(|span| span.pages());
        let driver_memory = subtract(set_aside.iter().copied(), &Vec::from_iter(firmware));
        let top_of_memory = free.iter().chain(&driver_memory).map(|span| span.end).max();
        let stream_spaces = streams::spaces(board);
        let reserved = stream_spaces.iter().flat_map(|space| &space.memory).map(|span| span.end);
        let doorbells = board.its().iter().map(|its| its.registers.end);
        let dma_end = doorbells.chain(reserved).chain(top_of_memory).max().unwrap_or(0);
        let dma_address_size = dma_address_size(board, dma_end);

        let sharing = Sharing::new(board, locked, dma_address_size);
        let not_devices =
            [board.memory.as_slice(), &set_aside, &[Span { start: reach.end(), end: u64::MAX }]];
        let not_devices = Vec::from_iter(not_devices.concat().into_iter().map(Span::pages));
        let (linux_devices, mut guards) =
            registers::divide(&sharing.kept, &sharing.lost, &sharing.held, &not_devices);
        // A guard would pass accesses that a PCI host's own filter has to see.
        for span in board.designware.iter().flat_map(|host| [host.dbi, host.configuration]) {
            guards.retain(|guard| !guard.span.overlaps(span));
        }
        let gic = board.gic_v3().into_iter().flat_map(GicV3::frames);
        let configuration = board.pci_hosts.iter().map(|host| host.configuration);
        let highest =
            linux_devices.iter().copied().chain(gic).chain(configuration).map(|span| span.end);
        let highest = highest.chain(guards.iter().map(|guard| guard.span.end));
        let highest = highest.fold(dma_address_size.end(), u64::max);
        let own_interrupts = own_interrupts(board, locked);

        let count = board.cpus.len();
        let lacks = |promise: Option<bool>, flag| promise == Some(false) && !locked.has(flag);
        let wants_deadline = locked.deadline_owner == DeadlineOwner::Monitor as u8;
        let refusals = [
            (!board.psci_by_smc && board.spin_table.is_none()).then_some(Refusal::NoPsci),
            board.cpus.iter().find_map(|cpu| cpu.other_start.clone()).map(Refusal::OtherStart),
            (count == 0 || count > MAX_CPUS).then_some(Refusal::CpuCount(count)),
            board.gic.is_none().then_some(Refusal::NoGic),
            (top_of_memory > Some(reach.end())).then_some(Refusal::HighMemory(reach.bits)),
            (!fits && !board.memory.is_empty()).then_some(Refusal::NoMemory(layout.memory.end)),
            (stream_spaces.len() > streams::MAX_SPACES)
                .then_some(Refusal::StreamSpaces(stream_spaces.len())),
            is_taken.then_some(Refusal::PlaceTaken(needed)),
            lacks(sharing.guards_dma, flags::ALLOW_NO_SMMU).then_some(Refusal::NoSmmu),
            lacks(board.probed.entropy, flags::ALLOW_NO_ENTROPY).then_some(Refusal::NoEntropy),
            (wants_deadline && own_interrupts.is_none()).then_some(Refusal::NoOwnDeadline),
        ];
        Self {
            refusals: refusals.into_iter().flatten().collect(),
            promises: Promises {
                dma: sharing.guards_dma.into(),
                loader: board.probed.locked_loader.into(),
                deadline: Some(own_interrupts.is_some()).into(),
                entropy: board.probed.entropy.into(),
            },
            layout,
            address_size: AddressSize::covering(highest.min(reach.end())),
            dma_address_size,
            own_interrupts,
            iommus: sharing.iommus,
            log_buffers: if sharing.translates_log {
                layout::low_alias(board, layout.dma)
            } else {
                layout.dma
            },
            log_controller: sharing.log_controller,
            log_suppliers: sharing.log_suppliers,
            card_clock: sharing.card_clock,
            kept_alive: sharing.kept_alive,
            devices: sharing.devices,
            pci_hosts: sharing.pci_hosts,
            withheld: sharing.withheld,
            linux_ram: subtract(free, &[layout.memory]),
            driver_memory,
            stream_spaces,
            linux_devices,
            guards,
            doorbells: sharing.doorbells,
            unlisted: if board.probed.is_acpi { unlisted(board) } else { Vec::new() },
        }
    }
}

fn unlisted(board: &Board) -> Vec<Span> {
    let mut listed = board.memory.clone();
    listed.extend(board.devices.iter().flat_map(|device| &device.registers));
    listed.extend(board.iommus.iter().map(|iommu| iommu.registers));
    listed.extend(board.its().iter().map(|its| its.registers));
    listed.extend(board.gic_v3().into_iter().flat_map(GicV3::frames));
    for host in &board.pci_hosts {
        listed.extend(host.windows.iter().map(|window| window.span).chain([host.configuration]));
    }
    subtract([Span { start: 0, end: u64::MAX }], &listed)
}

fn own_interrupts(board: &Board, locked: &Locked) -> Option<[u32; 2]> {
    let is_wanted = locked.deadline_owner != DeadlineOwner::Kernel as u8;
    let gic = board.gic_v3().filter(|_| is_wanted && board.probed.gic_registers != Some(false))?;
    Some([gic.timer?, gic.maintenance?])
}

/// The address size of the IOMMUs' tables. QEMU's SMMU reads only the first of several tables in a
/// row, which covers 512 GiB. Past that the walk starts a level higher, at a single table, wherever
/// the hardware can.
fn dma_address_size(board: &Board, end: u64) -> AddressSize {
    const FROM_LEVEL_0: AddressSize = AddressSize { bits: 44 };
    let sizes = board.iommus.iter().map(|iommu| iommu.address_size);
    let mut sizes = sizes.chain([board.probed.address_size]).flatten();
    let is_deep = end > 512 << 30 && sizes.all(|size| size.bits >= FROM_LEVEL_0.bits);
    AddressSize::covering(if is_deep { end.max(FROM_LEVEL_0.end()) } else { end })
}

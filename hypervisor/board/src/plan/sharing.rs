//! Which devices Linux keeps.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::controller::{Controller, PciPath};
use hk_abi::locked::{Locked, flags};
use hk_platform::pci::RID;
use hk_platform::setup::{CardClock, Guard};
use hk_platform::translation::AddressSize;
use hk_platform::{Span, subtract};

use super::layout::sizes;
use crate::{Board, Device, Dma, Gic, PciHost, Reason, Role, Streams, Supplier, Supply};

/// Where the log controller is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogController {
    Pci { host: usize, path: PciPath },
    Platform { registers: Span, streams: Vec<Streams> },
}

/// A device or a PCI host that Linux loses.
#[derive(Clone, Debug)]
pub struct Withheld {
    pub name: String,
    pub model: String,
    pub reason: Reason,
}

/// How the devices are divided. The fields that [`super::Plan`] has too are described there.
pub struct Sharing {
    /// Whether IOMMUs confine all DMA, or `None` until they have been probed.
    pub guards_dma: Option<bool>,
    pub iommus: Vec<usize>,
    pub log_controller: Option<LogController>,
    /// Whether an IOMMU that is on translates the log controller's DMA.
    pub translates_log: bool,
    pub log_suppliers: Vec<Supplier>,
    pub card_clock: CardClock,
    pub kept_alive: Vec<String>,
    pub devices: Vec<usize>,
    pub pci_hosts: Vec<usize>,
    pub withheld: Vec<Withheld>,
    pub doorbells: Vec<Span>,
    /// The registers that Linux may use, those that it must not reach, and bits that it must not change.
    pub kept: Vec<Span>,
    pub lost: Vec<Span>,
    pub held: Vec<Guard>,
}

/// What becomes of a device.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    Kept,
    Withheld(Reason),
    /// It is part of a device that is withheld for this reason.
    PartOf(Reason),
}

impl Decision {
    fn reason(self) -> Option<Reason> {
        match self {
            Self::Kept => None,
            Self::Withheld(reason) | Self::PartOf(reason) => Some(reason),
        }
    }

    /// Whether Linux must not reach the device. One that merely cannot work is not worth a trap on
    /// its neighbours' accesses.
    fn is_out_of_reach(self) -> bool {
        !matches!(self.reason(), None | Some(Reason::LostSupplier | Reason::SharedRegisters))
    }
}

/// Decides on each device and PCI host, for one choice of IOMMUs.
struct Arbiter<'a> {
    board: &'a Board,
    iommus: Vec<usize>,
    log_device: Option<usize>,
    log_host: Option<usize>,
    log_streams: &'a [Streams],
}

impl Sharing {
    pub fn new(board: &Board, locked: &Locked, dma_size: AddressSize) -> Self {
        let log_controller = find(board, locked.controller());
        let (log_device, log_host, log_streams) = match &log_controller {
            Some(LogController::Pci { host, .. }) => {
                (None, Some(*host), board.pci_hosts[*host].streams.as_slice())
            }
            Some(LogController::Platform { registers, streams }) => {
                let is_log = |device: &Device| device.registers.first() == Some(registers);
                (board.devices.iter().position(is_log), None, streams.as_slice())
            }
            None => (None, None, &[][..]),
        };
        let iommus = usable_iommus(board, dma_size);
        let mut arbiter = Arbiter { board, iommus, log_device, log_host, log_streams };
        let mut decisions = arbiter.devices();
        if arbiter.costs_too_much(&decisions, locked.has(flags::ALLOW_NO_SMMU)) {
            arbiter.iommus.clear();
            decisions = arbiter.devices();
        }

        let is_probed = arbiter.iommus.iter().all(|&at| board.iommus[at].address_size.is_some());
        let is_translated = |log: &Streams| arbiter.iommus.contains(&log.iommu);
        let mut sharing = Self {
            guards_dma: is_probed.then_some(arbiter.is_guarded()),
            iommus: arbiter.iommus.clone(),
            log_controller: log_controller.clone(),
            translates_log: !log_streams.is_empty() && log_streams.iter().all(is_translated),
            log_suppliers: Vec::new(),
            card_clock: log_device.and_then(|at| board.devices[at].card_clock).unwrap_or_default(),
            kept_alive: Vec::new(),
            devices: Vec::new(),
            pci_hosts: Vec::new(),
            withheld: Vec::new(),
            doorbells: Vec::new(),
            kept: Vec::new(),
            lost: Vec::new(),
            held: Vec::new(),
        };
        sharing.share_devices(&arbiter, &decisions);
        sharing.share_hosts(&arbiter);
        match &board.gic {
            Some(Gic::V2 { distributor, cpu_interface }) => {
                sharing.kept.extend([distributor, cpu_interface]);
            }
            Some(Gic::V3(gic)) => sharing.lost.extend(gic.frames()),
            None => {}
        }
        // Where one lies on a kept device's own registers, it is that device in another mode.
        if arbiter.is_guarded() {
            sharing.lost.extend(subtract(board.disabled_masters.iter().copied(), &sharing.kept));
        }
        sharing.lost.extend(board.its().iter().map(|its| its.registers));
        sharing.lost.extend(board.iommus.iter().map(|iommu| iommu.registers));
        sharing
    }

    fn share_devices(&mut self, arbiter: &Arbiter<'_>, decisions: &[Decision]) {
        let iommus = || arbiter.iommus.iter().map(|&index| arbiter.board.iommus[index].registers);
        for (index, (device, &decision)) in arbiter.board.devices.iter().zip(decisions).enumerate()
        {
            if arbiter.is_guarded() {
                self.held.extend(&device.dma_guards);
            }
            if decision == Decision::Kept {
                self.devices.push(index);
                self.kept.extend(&device.registers);
                self.doorbells
                    .extend(device.registers.first().filter(|_| device.role == Role::Doorbell));
            } else if decision.is_out_of_reach() {
                self.lost.extend(&device.registers);
            }
            if let Decision::Withheld(reason) = decision {
                self.withhold(&device.name, &device.model, reason);
            }
            if iommus().any(|registers| device.registers.first() == Some(&registers)) {
                self.kept_alive.push(device.name.clone());
            }
            if decision == Decision::Withheld(Reason::LogController) {
                self.held.extend(device.pin_guards.iter().chain(&device.supply_guards));
                let is_linux = |supplier: &&Supplier| {
                    (supplier.supply != Supply::Pins || device.pin_guards.is_empty())
                        && supplier.device.is_none_or(|index| !decisions[index].is_out_of_reach())
                };
                self.log_suppliers.extend(device.suppliers.iter().filter(is_linux).cloned());
            }
        }
    }

    fn share_hosts(&mut self, arbiter: &Arbiter<'_>) {
        for (index, host) in arbiter.board.pci_hosts.iter().enumerate() {
            if let Some(reason) = arbiter.host(index) {
                self.withhold(&host.name, "PCI host", reason);
            } else {
                self.kept.extend(host.windows.iter().map(|window| window.span));
                self.pci_hosts.push(index);
            }
            self.lost.push(host.configuration);
        }
    }

    fn withhold(&mut self, name: &str, model: &str, reason: Reason) {
        self.withheld.push(Withheld { name: name.into(), model: model.into(), reason });
        if reason == Reason::LogController {
            self.kept_alive.push(name.into());
        }
    }
}

impl Arbiter<'_> {
    /// Whether any IOMMU is on. If none is, one more source of DMA changes nothing.
    fn is_guarded(&self) -> bool {
        !self.iommus.is_empty()
    }

    fn dma(&self, streams: &[Streams]) -> Option<Reason> {
        let is_log = |own| self.log_streams.iter().any(|log| self.board.confuses(own, log));
        if streams.is_empty() || streams.iter().any(|own| !self.iommus.contains(&own.iommu)) {
            self.is_guarded().then_some(Reason::UncheckedDma)
        } else {
            streams.iter().any(is_log).then_some(Reason::SharedStream)
        }
    }

    fn host(&self, index: usize) -> Option<Reason> {
        let host = &self.board.pci_hosts[index];
        match self.dma(host.streams.as_slice()) {
            // The configuration filter keeps the log controller's stream apart, if it has its own.
            Some(Reason::SharedStream) if self.log_host == Some(index) => {
                (!self.has_a_stream_each(host)).then_some(Reason::LogController)
            }
            reason => reason,
        }
    }

    fn has_a_stream_each(&self, host: &PciHost) -> bool {
        host.streams.is_some_and(|Streams { iommu, ids }| {
            // Ids in a row differ in no higher bit than the first and the last do.
            let highest = (ids.start ^ (ids.end - 1)).checked_ilog2().unwrap_or(0);
            ids.len() == host.requesters.len()
                && self.board.iommus[iommu].ignored_bits.trailing_zeros() > highest
        })
    }

    fn device(&self, index: usize) -> Option<Reason> {
        let device = &self.board.devices[index];
        let hazard =
            device.hazard.filter(|&why| self.is_guarded() || why != Reason::MessageInterrupts);
        let dma = if device.dma == Dma::Never { None } else { self.dma(device.streams()) };
        let is_log = self.log_device == Some(index) || self.is_log_phy(index);
        is_log.then_some(Reason::LogController).or(hazard).or(dma)
    }

    /// Whether this is a PHY that only the log controller uses. Linux's driver would reset it.
    fn is_log_phy(&self, index: usize) -> bool {
        let devices = &self.board.devices;
        let uses = |user: &Device| {
            let is_it =
                |phy: &Supplier| phy.supply == Supply::Phy && phy.name == devices[index].name;
            user.suppliers.iter().any(is_it)
        };
        self.log_device.is_some_and(|log| uses(&devices[log]))
            && devices.iter().filter(|user| uses(user)).count() == 1
    }

    fn devices(&self) -> Vec<Decision> {
        let devices = &self.board.devices;
        let arbiter = |index| self.device(index).map_or(Decision::Kept, Decision::Withheld);
        let mut decisions: Vec<Decision> = (0..devices.len()).map(arbiter).collect();
        // Each loss can bring others, whatever their order.
        loop {
            let mut is_settled = true;
            for (index, device) in devices.iter().enumerate() {
                if decisions[index] == Decision::Kept {
                    decisions[index] = self.consequence(device, &decisions);
                    is_settled &= decisions[index] == Decision::Kept;
                }
            }
            if is_settled {
                return decisions;
            }
        }
    }

    fn consequence(&self, device: &Device, decisions: &[Decision]) -> Decision {
        let is_lost = |supplier: &Supplier| {
            supplier.supply.is_essential()
                && supplier.device.is_some_and(|index| decisions[index] != Decision::Kept)
        };
        let covers = |(other, decision): (&Device, &Decision)| {
            let own = device.registers.first().filter(|own| !own.is_empty());
            decision.is_out_of_reach()
                && own.is_some_and(|&own| other.registers.iter().any(|span| span.covers(own)))
        };
        if let Some(reason) = device.parent.and_then(|parent| decisions[parent].reason()) {
            Decision::PartOf(reason)
        } else if device.suppliers.iter().any(is_lost) {
            Decision::Withheld(Reason::LostSupplier)
        } else if self.board.devices.iter().zip(decisions).any(covers) {
            Decision::Withheld(Reason::SharedRegisters)
        } else {
            Decision::Kept
        }
    }

    /// Whether the IOMMUs would leave Linux no disk to boot from. Where the settings accept
    /// unguarded DMA, any disk, bus or network device is too high a price.
    fn costs_too_much(&self, decisions: &[Decision], may_do_without: bool) -> bool {
        let is_for_dma = |why| matches!(why, Some(Reason::UncheckedDma | Reason::SharedStream));
        let devices =
            || self.board.devices.iter().zip(decisions.iter().map(|decision| decision.reason()));
        let disks = devices().filter(|(device, _)| device.role.can_boot()).map(|(_, why)| why);
        let mut disks = disks.chain((0..self.board.pci_hosts.len()).map(|index| self.host(index)));
        let is_useful = |device: &Device| device.role.can_boot() || device.role == Role::Network;
        disks.clone().any(is_for_dma) && disks.all(|why| why.is_some())
            || may_do_without && devices().any(|(device, why)| is_useful(device) && is_for_dma(why))
    }
}

/// The IOMMUs that translate something, may be able to take the monitor's tables, and keep them.
fn usable_iommus(board: &Board, dma_size: AddressSize) -> Vec<usize> {
    let works = |&index: &usize| {
        let iommu = &board.iommus[index];
        !iommu.is_exposed
            && iommu.address_size.is_none_or(|size| size.bits >= dma_size.bits)
            && (1..=sizes::MAX_STREAM_IDS).contains(&sizes::stream_ids(board, index))
    };
    (0..board.iommus.len()).filter(works).collect()
}

fn find(board: &Board, controller: Controller) -> Option<LogController> {
    match controller {
        Controller::Pci(path) => {
            let on_its_bus = RID::BUS.val(path.bus.into()).value;
            let host = board.pci_hosts.iter().position(|host| {
                host.segment == path.segment && host.requesters.contains(on_its_bus)
            })?;
            Some(LogController::Pci { host, path })
        }
        Controller::Platform(address) => board.devices.iter().find_map(|device| {
            let registers = *device.registers.first().filter(|span| span.start == address)?;
            Some(LogController::Platform { registers, streams: device.streams().into() })
        }),
    }
}

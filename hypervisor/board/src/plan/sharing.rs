//! Which devices Linux keeps.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::controller::Controller;
use hk_platform::pci::RID;
use hk_platform::translation::AddressSize;
use hk_platform::{Span, subtract};

use super::{LogController, Withheld, sizes};
use crate::{Board, Dma, Gic, Reason, Streams};

/// The fields are those of [`super::Plan`].
pub struct Sharing {
    /// `None` until the IOMMUs have been probed.
    pub guards_dma: Option<bool>,
    pub iommus: Vec<usize>,
    pub log_controller: Option<LogController>,
    /// Whether an IOMMU at work translates the log controller's DMA.
    pub translates_log: bool,
    pub pci_hosts: Vec<usize>,
    pub withheld: Vec<Withheld>,
    pub registers: Vec<Span>,
}

impl Sharing {
    pub fn new(board: &Board, controller: Controller, dma_size: AddressSize) -> Self {
        let iommus = working_iommus(board, dma_size);
        let is_probed = iommus.iter().all(|&index| board.iommus[index].address_size.is_some());
        let log_controller = find(board, controller);
        let (log_host, log_registers, log_streams) = match &log_controller {
            Some(LogController::Pci { host, .. }) => {
                (Some(*host), None, board.pci_hosts[*host].streams.as_slice())
            }
            Some(LogController::Platform { registers, streams }) => {
                (None, Some(registers), streams.as_slice())
            }
            None => (None, None, &[][..]),
        };
        // With no IOMMU at work, one more source of DMA changes nothing.
        let is_guarded = !iommus.is_empty();
        let unchecked = is_guarded.then_some(Reason::UncheckedDma);
        let judge = |streams: &[Streams]| {
            let is_log = |own: &Streams| log_streams.iter().any(|log| log.overlaps(*own));
            if streams.is_empty() || streams.iter().any(|own| !iommus.contains(&own.iommu)) {
                unchecked
            } else {
                streams.iter().any(is_log).then_some(Reason::SharedStream)
            }
        };

        let (mut kept, mut lost, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        let mut withhold = |name: &String, model: &str, reason| {
            withheld.push(Withheld { name: name.clone(), model: model.into(), reason });
        };
        let mut is_lost = Vec::new();
        for device in &board.devices {
            let is_log = log_registers.is_some() && device.registers.first() == log_registers;
            let hazard =
                device.hazard.filter(|&why| is_guarded || why != Reason::MessageInterrupts);
            let dma = if device.dma == Dma::Never { None } else { judge(device.streams()) };
            let reason = is_log.then_some(Reason::LogController).or(hazard).or(dma);
            reason.inspect(|&reason| withhold(&device.name, &device.model, reason));
            let goes = reason.is_some() || device.parent.is_some_and(|parent| is_lost[parent]);
            is_lost.push(goes);
            if goes { &mut lost } else { &mut kept }.extend(&device.registers);
        }
        let mut pci_hosts = Vec::new();
        for (index, host) in board.pci_hosts.iter().enumerate() {
            // On its own host the log controller's streams are the configuration filter's concern.
            let is_filtered =
                |why: &Reason| *why == Reason::SharedStream && log_host == Some(index);
            if let Some(reason) = judge(host.streams.as_slice()).filter(|why| !is_filtered(why)) {
                withhold(&host.name, "PCI host", reason);
            } else {
                kept.extend(host.windows.iter().map(|window| window.span));
                pci_hosts.push(index);
            }
            lost.push(host.configuration);
        }
        match &board.gic {
            Some(Gic::V2 { distributor, cpu_interface }) => {
                kept.extend([distributor, cpu_interface])
            }
            Some(Gic::V3(gic)) => lost.extend(gic.redistributors.iter().chain([&gic.distributor])),
            None => {}
        }
        lost.extend(board.its().iter().map(|its| its.registers));
        lost.extend(board.iommus.iter().map(|iommu| iommu.registers));
        let pages = |spans: Vec<Span>| Vec::from_iter(spans.into_iter().map(Span::pages));
        Self {
            guards_dma: is_probed.then_some(is_guarded),
            translates_log: !log_streams.is_empty()
                && log_streams.iter().all(|log| iommus.contains(&log.iommu)),
            registers: subtract(pages(kept), &pages(lost)),
            iommus,
            log_controller,
            pci_hosts,
            withheld,
        }
    }
}

/// The IOMMUs that translate something and may be able to take the monitor's tables. There are
/// none if that would cost Linux every PCI host, and so most likely its disk and its network.
fn working_iommus(board: &Board, dma_size: AddressSize) -> Vec<usize> {
    let works = |&index: &usize| {
        board.iommus[index].address_size.is_none_or(|size| size.bits >= dma_size.bits)
            && (1..=sizes::MAX_STREAM_IDS).contains(&sizes::stream_ids(board, index))
    };
    let iommus: Vec<usize> = (0..board.iommus.len()).filter(works).collect();
    let mut streams = board.pci_hosts.iter().filter_map(|host| host.streams);
    let keeps_pci = streams.any(|streams| iommus.contains(&streams.iommu));
    if keeps_pci || board.pci_hosts.is_empty() { iommus } else { Vec::new() }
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

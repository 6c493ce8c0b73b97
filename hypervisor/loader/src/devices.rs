//! Takes the PCI hosts, the IOMMUs, the GIC and the log controller from the firmware.

use alloc::vec::Vec;

use hk_board::{Board, LogController, Plan, Streams, Window, sizes};
use hk_platform::setup::{DesignWare, Gic, PciHost, Tap};
use hk_platform::{Platform, Span, subtract};

use crate::iommu::{Assignment, ReservedStreams, Smmus};
use crate::lists::ListWriter;
use crate::pci::{Route, Survey, designware};
use crate::tables::Arena;
use crate::{BootError, gic, iommu, spaces};

pub struct Devices {
    pub gic: Gic,
    pub smmus: Smmus,
    pub iommu_registers: Vec<Span>,
    /// The hosts that Linux keeps.
    pub pci_hosts: Vec<PciHost>,
    pub designware: Vec<DesignWare>,
    /// The log controller's registers; empty if it is not there.
    pub controller: Span,
    /// The PCI host whose window has lost its end to the log controller, and what is left of it.
    pub shortened_window: Option<(usize, Window)>,
    /// That end, in the CPU's addresses.
    pub lost_window: Span,
    /// Whether the filter knows the log controller by a bus number that the loader gave.
    pub needs_bus_numbers: bool,
    /// The registers and windows that Linux reaches with no filter.
    pub unfiltered: Vec<Span>,
    pub taps: Vec<Tap>,
}

impl Devices {
    /// The registers that the monitor uses and that the plan does not name.
    pub fn registers(&self) -> impl Iterator<Item = Span> {
        let designware = self.designware.iter().flat_map(|one| [one.dbi, one.host.configuration]);
        designware.chain([self.controller]).chain(self.taps.iter().map(|tap| tap.span))
    }
}

/// Takes every device that the monitor needs. `bar` is the log controller's BAR that its driver
/// uses.
pub fn take(
    hw: &dyn Platform,
    tables: &mut Arena,
    lists: &mut ListWriter<'_>,
    board: &Board,
    plan: &Plan,
    bar: u8,
) -> Result<Devices, BootError> {
    let survey = Survey::new(hw, board, plan);
    let mut pci_hosts = survey.hosts.clone();
    let (mut route, mut controller, mut log_streams) = match &plan.log_controller {
        _ if cfg!(feature = "record") => Default::default(),
        Some(LogController::Pci { host, path }) => {
            (Route::find(hw, &survey, *host, path), Span::default(), Vec::new())
        }
        Some(LogController::Platform { registers, streams }) => (None, *registers, streams.clone()),
        None => Default::default(),
    };
    log_streams.extend(route.iter().flat_map(|route| route.streams(board)));
    let smmus = enable_iommus(hw, tables, board, plan, &log_streams)?;

    // The log controller becomes a bus master only now, when its DMA is confined.
    let claim = route.as_ref().and_then(|route| route.connect(hw, board, bar));
    if let (Some(route), Some(claim)) = (&route, &claim) {
        controller = claim.registers;
        for (host, described) in pci_hosts.iter_mut().zip(&board.pci_hosts) {
            // Hosts may share one bus address space. If so, their windows are apart in it.
            let is_own = |window: &Window| {
                Span::new(window.bus_address, window.span.len()).overlaps(claim.on_bus)
            };
            host.reserved[0] =
                if described.windows.iter().any(is_own) { Span::default() } else { claim.on_bus };
        }
        pci_hosts[route.host].reserved = [claim.on_bus, plan.log_buffers];
    }
    // Even a controller that cannot be connected has the keys on its disk.
    if let Some(route) = &mut route {
        if claim.is_none() {
            route.share_nothing(hw);
        }
        let host = &mut pci_hosts[route.host];
        (host.hidden, host.shared) = (route.hidden, lists.list(&route.shared)?);
    }
    let (gic, gic_frames) = gic::take(hw, lists, board, plan)?;

    #[cfg(feature = "record")]
    let taps = crate::record::taps(&survey, board, plan, bar);
    #[cfg(not(feature = "record"))]
    let taps: Vec<Tap> = Vec::new();
    let lost = taps.iter().map(|tap| tap.span).chain(claim.iter().map(|claim| claim.lost));
    let designware = designware::kept(lists, board, plan)?;
    let lost = lost.chain(board.designware.iter().flat_map(|host| [host.dbi, host.configuration]));
    let lost: Vec<Span> = lost.map(Span::pages).collect();
    Ok(Devices {
        gic,
        smmus,
        iommu_registers: plan.iommus.iter().map(|&index| board.iommus[index].registers).collect(),
        pci_hosts: plan.pci_hosts.iter().map(|&index| pci_hosts[index]).collect(),
        designware,
        controller,
        lost_window: claim.as_ref().map_or(Span::default(), |claim| claim.lost),
        shortened_window: route
            .as_ref()
            .zip(claim)
            .map(|(route, claim)| (route.host, claim.window)),
        needs_bus_numbers: !taps.is_empty() || route.is_some_and(|route| route.has_bridges()),
        unfiltered: subtract(plan.linux_devices.iter().copied().chain(gic_frames), &lost),
        taps,
    })
}

fn enable_iommus(
    hw: &dyn Platform,
    tables: &mut Arena,
    board: &Board,
    plan: &Plan,
    log_streams: &[Streams],
) -> Result<Smmus, BootError> {
    let mut smmus = Smmus::default();
    if plan.iommus.is_empty() {
        return Ok(smmus);
    }
    let linux_space = spaces::linux_dma(hw, tables, board, plan, &[])?;
    let log_space = spaces::log_dma(hw, tables, plan)?;
    let mut reserved_streams = Vec::new();
    for (number, space) in (0..).zip(&plan.stream_spaces) {
        let root = spaces::linux_dma(hw, tables, board, plan, &space.memory)?;
        let assign = |run: &Streams| (run.iommu, ReservedStreams { ids: run.ids, number, root });
        reserved_streams.extend(space.streams.iter().map(assign));
    }
    for &index in &plan.iommus {
        let own = log_streams.iter().filter(|streams| streams.iommu == index);
        let assignment = Assignment {
            address_size: plan.dma_address_size,
            linux_space,
            log_space,
            stream_ids: sizes::stream_ids(board, index),
            log_streams: own.map(|streams| streams.ids).collect(),
            reserved_streams: reserved_streams
                .iter()
                .filter(|run| run.0 == index)
                .map(|run| run.1)
                .collect(),
        };
        iommu::driver(&board.iommus[index]).enable(hw, tables, &assignment, &mut smmus)?;
    }
    Ok(smmus)
}

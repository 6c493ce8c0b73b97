//! The address spaces. Each is an allowlist: what is not named here is not mapped. Every function
//! returns the root of its space.

use alloc::vec::Vec;

use hk_abi::daemon;
use hk_board::{Board, GicV3, Plan};
use hk_platform::gic::GITS_TRANSLATER;
use hk_platform::setup::Console;
use hk_platform::{Bus, Span, subtract};

use crate::tables::{Access, Arena, Builder, Stage};
use crate::{BootError, Image};

/// The registers that the loader sets up and the monitor filters.
fn own_devices(board: &Board, plan: &Plan) -> impl Iterator<Item = Span> {
    let gic = board.gic_v3().into_iter().flat_map(GicV3::frames);
    let its = board.its().iter().map(|its| its.registers);
    let iommus = plan.iommus.iter().map(|&index| board.iommus[index].registers);
    let pci = board.pci_hosts.iter().map(|host| host.configuration);
    let console = board.console.map(Console::registers);
    let watchdog = board.spin_table.as_ref().and_then(|table| table.watchdog);
    gic.chain(its).chain(iommus).chain(pci).chain(console).chain(watchdog)
}

fn in_whole_pages(spans: impl IntoIterator<Item = Span>, holes: &[Span]) -> Vec<Span> {
    subtract(spans.into_iter().map(Span::pages), holes)
}

pub fn loader(
    bus: &dyn Bus,
    arena: &mut Arena,
    board: &Board,
    plan: &Plan,
    image: &Image<'_>,
) -> Result<u64, BootError> {
    let memory = plan.linux_ram.iter().copied().chain([plan.layout.memory]);
    let mut space = Builder::new(bus, arena, Stage::One)?;
    space.identity([image.code], Access::ReadExecute)?;
    space.identity(subtract(memory, &[image.code]), Access::ReadWrite)?;
    space.identity(in_whole_pages(own_devices(board, plan), &board.memory), Access::Device)?;
    Ok(space.root)
}

/// The monitor's stage 1. It reads Linux's memory for its ITS commands, its LPIs' configuration and
/// its code, and writes there only what Linux tried to write to that code. `found` is the registers that only
/// taking the devices has shown.
pub fn monitor(
    bus: &dyn Bus,
    arena: &mut Arena,
    board: &Board,
    plan: &Plan,
    code: Span,
    found: impl Iterator<Item = Span>,
) -> Result<u64, BootError> {
    let registers = own_devices(board, plan)
        .chain(found)
        .chain(plan.card_clock.registers())
        .chain(plan.guards.iter().filter(|guard| guard.is_blank == 0).map(|guard| guard.span));
    let mut space = Builder::new(bus, arena, Stage::One)?;
    space.identity([code], Access::ReadExecute)?;
    space.identity(subtract([plan.layout.memory], &[code]), Access::ReadWrite)?;
    space.identity(plan.linux_ram.iter().copied(), Access::ReadWrite)?;
    // The CPUs read the spin-table with their caches off, so it is mapped as a device even in RAM.
    let releases = board.releases().iter().map(|&word| Span::new(word, 8));
    let uncached = in_whole_pages(registers, &board.memory).into_iter().chain(releases);
    space.identity(in_whole_pages(uncached, &[]), Access::Device)?;
    Ok(space.root)
}

/// Linux's stage 2, and where the pool's descriptors are in it.
pub fn linux(
    bus: &dyn Bus,
    arena: &mut Arena,
    plan: &Plan,
    devices: &[Span],
) -> Result<(u64, u64), BootError> {
    let mut space = Builder::new(bus, arena, Stage::Two(plan.address_size))?;
    space.identity(plan.linux_ram.iter().copied(), Access::ReadWriteExecute)?;
    space.identity(plan.driver_memory.iter().copied(), Access::ReadWrite)?;
    let pool_descriptors = space.map_pool(plan.layout.pool, Access::ReadWrite)?;
    space.identity([plan.layout.handoff], Access::Read)?;
    space.identity([plan.layout.relay], Access::ReadWrite)?;
    space.identity(devices.iter().copied(), Access::Device)?;
    Ok((space.root, pool_descriptors))
}

pub fn daemon(
    bus: &dyn Bus,
    arena: &mut Arena,
    plan: &Plan,
    code: Span,
    handoff: Span,
    relay: Access,
) -> Result<u64, BootError> {
    let layout = &plan.layout;
    let mut space = Builder::new(bus, arena, Stage::Two(plan.address_size))?;
    for (address, span, access) in [
        (daemon::IMAGE, code.pages(), Access::ReadExecute),
        (daemon::RAM, layout.daemon_ram, Access::ReadWrite),
        (daemon::STAGING, layout.staging, Access::Read),
        (daemon::STAGING + daemon::STAGING_BYTES, layout.staging, Access::Read),
        (daemon::TRANSFER, layout.transfer, Access::ReadWrite),
        (daemon::RELAY, layout.relay, relay),
        (daemon::HANDOFF, handoff, Access::Read),
        (daemon::BOOT_INFO, layout.boot_info, Access::Read),
    ] {
        space.map(address as u64, span, access)?;
    }
    Ok(space.root)
}

/// The space of Linux's devices, with the `reserved` memory of some of them. The pool is not in it,
/// so a flip never waits for an IOMMU.
pub fn linux_dma(
    bus: &dyn Bus,
    arena: &mut Arena,
    board: &Board,
    plan: &Plan,
    reserved: &[Span],
) -> Result<u64, BootError> {
    let all_reserved = plan.stream_spaces.iter().flat_map(|space| &space.memory);
    let shared =
        subtract(plan.driver_memory.iter().copied(), &Vec::from_iter(all_reserved.copied()));
    let mut space = Builder::new(bus, arena, Stage::Two(plan.dma_address_size))?;
    space.identity(
        plan.linux_ram.iter().chain(&shared).chain(reserved).copied(),
        Access::ReadWrite,
    )?;
    let doorbells =
        board.its().iter().map(|its| Span::new(its.registers.start + GITS_TRANSLATER.offset, 4));
    let doorbells = doorbells.chain(plan.doorbells.iter().copied());
    space.identity(in_whole_pages(doorbells, &[]), Access::Device)?;
    Ok(space.root)
}

pub fn log_dma(bus: &dyn Bus, arena: &mut Arena, plan: &Plan) -> Result<u64, BootError> {
    let mut space = Builder::new(bus, arena, Stage::Two(plan.dma_address_size))?;
    space.map(plan.log_buffers.start, plan.layout.dma, Access::ReadWrite)?;
    Ok(space.root)
}

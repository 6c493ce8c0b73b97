//! Set-up, which happens once: from the loader's device tree to Linux's first instruction.
//!
//! [`Plan::new`] runs with the MMU off and decides where everything goes. [`Plan::carry_out`] runs
//! with it on, takes the devices, measures, and has the daemon open the log.

mod error;
mod guards;
mod image;
mod layout;
#[cfg(feature = "record")]
pub(crate) mod record;
mod spaces;
mod start;

use alloc::vec::Vec;

use hk_abi::image::Table;
use hk_board::{Board, Chosen, DeviceTree, Span, subtract};

pub use self::error::BootError;
pub use self::image::Image;
pub use self::layout::Layout;
use crate::hardware::Bus;
use crate::tables::TablePages;

/// What the boot CPU says about itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Processor {
    pub affinity: u64,
    /// The AES, PMULL and SHA-2 instructions.
    pub has_crypto: bool,
    /// The GICv3's system registers.
    pub has_gic_registers: bool,
    pub has_sme: bool,
    pub has_guarded_stack: bool,
    /// From `RNDR`.
    pub random: Option<[u64; 4]>,
}

pub struct Plan<'a> {
    pub board: Board,
    pub layout: Layout,
    pub image: Image<'a>,
    tree: DeviceTree,
    chosen: Chosen,
    table: Table,
    processor: Processor,
    /// By index.
    affinities: Vec<u64>,
    kernel: Span,
    pages: TablePages,
}

impl<'a> Plan<'a> {
    pub fn new(
        bus: &impl Bus,
        board: Board,
        mut tree: DeviceTree,
        image: Image<'a>,
        processor: Processor,
    ) -> Result<Self, BootError> {
        if let Some(obstacle) = board.obstacles().into_iter().next() {
            return Err(BootError::Board(obstacle));
        }
        let table = image.table()?;
        let mut affinities: Vec<u64> = board.cpus.iter().map(|cpu| cpu.affinity).collect();
        let boot_cpu = affinities.iter().position(|&affinity| affinity == processor.affinity);
        affinities[..=boot_cpu.ok_or(BootError::UnlistedCpu)?].rotate_right(1);

        let chosen = Chosen::take(&mut tree);
        let kernel = chosen.kernel.ok_or(BootError::NoKernel)?;
        let mut free = subtract(board.memory.iter().copied(), &board.reserved);
        occupy(&mut free, image.span, "monitor")?;
        // Memory outlasts a reset. If the size of root's files could move the layout, the next
        // Linux would get the last daemon's keys.
        let layout = Layout::new(&free, affinities.len(), table.locked.lane_bytes.into())?;
        free = subtract(free, &[layout.linux_tree, layout.memory]);
        // Before its header is read: the loader took the address from files that root can write.
        occupy(&mut free.clone(), kernel, "kernel")?;
        // To the loader it was data. It is read with the caches off, here and when it starts.
        bus.synchronise(kernel);
        occupy(&mut free, kernel_footprint(bus, kernel)?, "kernel")?;
        chosen.initramfs.map_or(Ok(()), |initramfs| occupy(&mut free, initramfs, "initramfs"))?;

        // Or a dirty line of the loader's could be evicted over a table written past the caches.
        bus.synchronise(layout.tables);
        let pages = TablePages::new(layout.tables);
        Ok(Self { board, layout, image, tree, chosen, table, processor, affinities, kernel, pages })
    }

    /// What Linux may read, write and run: all memory but the monitor's.
    fn linux_ram(&self) -> Vec<Span> {
        let all = self.board.memory.iter().chain(&self.board.reserved);
        subtract(all.map(|span| span.pages()), &[self.image.span, self.layout.memory])
    }
}

fn occupy(free: &mut Vec<Span>, span: Span, what: &'static str) -> Result<(), BootError> {
    let span = span.pages();
    if !subtract([span], free).is_empty() {
        return Err(BootError::Misplaced(what));
    }
    *free = subtract(free.iter().copied(), &[span]);
    Ok(())
}

/// The kernel with the zeroed memory that follows its file, by its `Image` header.
fn kernel_footprint(bus: &impl Bus, file: Span) -> Result<Span, BootError> {
    const HEADER_BYTES: u64 = 64;
    const MAGIC_OFFSET: u64 = 56;
    const MAGIC: u64 = u32::from_le_bytes(*b"ARM\x64") as u64;
    let is_image = file.start.is_multiple_of(2 << 20)
        && file.len() >= HEADER_BYTES
        && bus.load(file.start + MAGIC_OFFSET, 4) == MAGIC;
    let size = is_image.then(|| bus.load(file.start + hk_abi::image::IMAGE_SIZE_OFFSET as u64, 8));
    Ok(Span::new(file.start, size.ok_or(BootError::BadKernel)?.max(file.len())))
}

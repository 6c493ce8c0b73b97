//! Linux as data: where its files lie, what they hash to, and the device tree that it gets.

use alloc::format;
use alloc::vec::Vec;

use hk_abi::daemon::Measurements;
use hk_abi::image::IMAGE_SIZE_OFFSET;
use hk_board::tree::{Chosen, LinuxTree};
use hk_board::{Board, Plan};
use hk_platform::{Bus, PAGE, Span, subtract};
use sha2::{Digest, Sha256};

use crate::devices::Devices;
use crate::seed::Seed;
use crate::{BootError, Description, Firmware, Processor, uefi};

pub fn occupy(free: &mut Vec<Span>, span: Span, what: &'static str) -> Result<(), BootError> {
    let span = span.pages();
    if !subtract([span], free).is_empty() {
        return Err(BootError::Misplaced(what));
    }
    *free = subtract(free.iter().copied(), &[span]);
    Ok(())
}

/// Checks that the kernel and the initramfs lie in `free` memory, and returns the kernel's file.
pub fn check_places(
    bus: &dyn Bus,
    chosen: &Chosen,
    mut free: Vec<Span>,
) -> Result<Span, BootError> {
    let kernel = chosen.kernel.ok_or(BootError::NoKernel)?;
    // Its header must not be read before this: the address is from files that root can write.
    occupy(&mut free.clone(), kernel, "kernel")?;
    // To the boot loader it was data. It is read with the caches off, here and when it starts.
    bus.clean_and_invalidate(kernel);
    occupy(&mut free, footprint(bus, kernel)?, "kernel")?;
    chosen.initramfs.map_or(Ok(()), |initramfs| occupy(&mut free, initramfs, "initramfs"))?;
    Ok(kernel)
}

/// The kernel with the zeroed memory that follows its file, by its `Image` header.
fn footprint(bus: &dyn Bus, file: Span) -> Result<Span, BootError> {
    const HEADER_BYTES: u64 = 64;
    const MAGIC_OFFSET: u64 = 56;
    const MAGIC: u64 = u32::from_le_bytes(*b"ARM\x64") as u64;
    let is_image = file.start.is_multiple_of(2 << 20)
        && file.len() >= HEADER_BYTES
        && bus.load(file.start + MAGIC_OFFSET, 4) == MAGIC;
    let size = is_image.then(|| bus.load(file.start + IMAGE_SIZE_OFFSET as u64, 8));
    Ok(Span::new(file.start, size.ok_or(BootError::BadKernel)?.max(file.len())))
}

pub fn measure(
    bus: &dyn Bus,
    firmware: &Firmware,
    kernel: Span,
    daemon: [u8; 32],
    settings: [u8; 32],
) -> Measurements {
    Measurements {
        daemon,
        settings,
        kernel: digest(bus, kernel),
        initramfs: digest(bus, firmware.chosen.initramfs.unwrap_or_default()),
        command_line: Sha256::digest(&firmware.chosen.command_line).into(),
        device_tree: describing(&firmware.description).finalize().into(),
    }
}

fn describing(description: &Description) -> Sha256 {
    match description {
        Description::Tree(tree) => Sha256::new_with_prefix(tree.to_dtb()),
        Description::Uefi(uefi) => uefi.acpi.measured().fold(Sha256::new(), Sha256::chain_update),
    }
}

fn digest(bus: &dyn Bus, span: Span) -> [u8; 32] {
    let mut hash = Sha256::new();
    let mut buffer = [0; PAGE as usize];
    for start in (span.start..span.end).step_by(buffer.len()) {
        let piece = &mut buffer[..(span.end - start).min(PAGE) as usize];
        bus.read(start, piece);
        hash.update(piece);
    }
    hash.finalize().into()
}

pub fn write_tree(
    bus: &dyn Bus,
    firmware: Firmware,
    plan: &Plan,
    devices: &Devices,
    processor: &Processor,
    seed: &mut Seed,
) -> Result<(), BootError> {
    let Firmware { board, description, mut chosen } = firmware;
    let tree = match description {
        Description::Tree(tree) => edit_tree(LinuxTree::new(tree, plan), &board, devices),
        Description::Uefi(mut uefi) => {
            let lost = devices.lost_window;
            uefi.acpi.shorten_window(lost);
            // This covers a window that the AML computes, but Linux reads only 32 bits of it.
            if !lost.is_empty() && lost.end <= 1 << u32::BITS {
                let argument = format!("reserve={:#x},{:#x} ", lost.start, lost.len());
                chosen.command_line.insert_str(0, &argument);
            }
            LinuxTree::for_uefi(uefi::install(bus, *uefi, plan)?)
        }
    };
    // The switch to the daemon does not put these features' state aside, so they stay trapped.
    if processor.has_sme {
        chosen.command_line.insert_str(0, "arm64.nosme ");
    }
    if processor.has_guarded_stack {
        chosen.command_line.insert_str(0, "arm64.nogcs ");
    }
    seed.reseed(&mut chosen);
    let blob = tree.finish(&chosen);
    let span = Span::new(plan.layout.linux_tree.start, blob.len() as u64);
    if !plan.layout.linux_tree.covers(span) {
        return Err(BootError::LargeTree);
    }
    bus.write(span.start, &blob);
    // Linux starts with its caches off.
    bus.clean_and_invalidate(plan.layout.linux_tree);
    Ok(())
}

fn edit_tree(mut tree: LinuxTree, board: &Board, devices: &Devices) -> LinuxTree {
    if let Some((host, window)) = &devices.shortened_window {
        tree.shorten_window(&board.pci_hosts[*host].name, window);
    }
    if board.spin_table.is_some() {
        tree.offer_psci();
    }
    if devices.needs_bus_numbers {
        tree.keep_bus_numbers();
    }
    tree
}

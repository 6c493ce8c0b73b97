//! The loader as an EFI program. It takes what it needs from the firmware, reads Linux as data, ends
//! boot services, and then goes on as it does after any other boot loader.

mod files;
mod runtime;
mod tpm;
mod variables;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt::{Display, Write};
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::locked::flags;
use hk_board::acpi::Acpi;
use hk_board::tree::Chosen;
use hk_loader::uefi::{SecureBoot, Uefi, memory_map};
use hk_loader::{BootError, Description, Firmware, Image};
use hk_platform::{Bus, bare};
use uefi::mem::memory_map::MemoryMap;
use uefi::proto::rng::Rng;
use uefi::runtime::ResetType;
use uefi::table::cfg::ConfigTableEntry;
use uefi::{CStr16, Guid, Handle, Status, boot, system};
use uefi_raw::table::system::SystemTable;

use self::files::Files;
use crate::processor;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Processor(&'static str),
    #[error("the firmware has no ACPI tables")]
    NoAcpi,
    #[error("the boot image did not come from a file system: {0}")]
    NoFileSystem(Status),
    #[error("cannot use {0}: {1}")]
    File(&'static CStr16, Status),
    #[error("{0} is over {1} bytes")]
    Large(&'static CStr16, u64),
    #[error("{0} has no line of text that starts with bootargs=")]
    NoArguments(&'static CStr16),
    #[error("{0} has had its try")]
    Tried(&'static CStr16),
    #[error("the firmware does not start {0}: {1}")]
    NotStarted(&'static CStr16, Status),
    #[error(transparent)]
    Tpm(#[from] hk_loader::tpm::StillOpen),
    #[error(transparent)]
    Boot(#[from] BootError),
}

unsafe extern "C" {
    /// Cleans the loader's memory out of the caches, and turns the firmware's MMU off.
    fn hk_leave_firmware();
}

pub extern "efiapi" fn main(handle: Handle, system_table: *const SystemTable) -> ! {
    let (clock, image) = crate::begin();
    // SAFETY: both are the firmware's own.
    unsafe {
        boot::set_image_handle(handle);
        uefi::table::set_system_table(system_table);
    }
    let firmware = take_over(&clock, &image).unwrap_or_else(|error| {
        print(error);
        // The firmware's next boot entry could be a Linux without the monitor.
        let end = if bare::ON_TRIAL.load(Relaxed) { ResetType::COLD } else { ResetType::SHUTDOWN };
        uefi::runtime::reset(end, Status::LOAD_ERROR, None)
    });
    // SAFETY: boot services have ended, and UEFI maps all memory at its own address.
    unsafe { hk_leave_firmware() };
    crate::start(clock, firmware, image)
}

/// Reads all that the loader needs of the firmware, and ends boot services.
fn take_over(bus: &dyn Bus, image: &Image<'_>) -> Result<Firmware, Error> {
    let mut files = Files::open()?;
    let is_next = files::is_next();
    // Linux takes a trial for that of the new image, if there is one.
    let on_trial = is_next || variables::is_one_off() && !files.has_next();
    bare::ON_TRIAL.store(on_trial, Relaxed);
    if !is_next && let Err(error) = files.try_next() {
        print(format_args!("{error}, so the image before it starts"));
    }
    processor::obstacle().map_or(Ok(()), |obstacle| Err(Error::Processor(obstacle)))?;

    let table = image.table()?;
    let (_, rsdp) = find_table(ConfigTableEntry::ACPI2_GUID).ok_or(Error::NoAcpi)?;
    let acpi = Acpi::gather(rsdp, |address, into: &mut [u8]| bus.read(address, into))
        .map_err(BootError::from)?;
    let mut board = acpi.board(image.inventory()?).map_err(BootError::from)?;
    let owners = image.verified(&table.owner_keys, "owner's keys").unwrap_or_default();
    let secure_boot = variables::secure_boot(owners);
    let mut chosen = Chosen {
        command_line: files.command_line()?,
        kernel: Some(files.kernel()?),
        initramfs: Some(files.initramfs()?),
        rng_seed: random_seed().unwrap_or_default(),
        locked_loader: secure_boot == SecureBoot::OwnersKeys,
        on_trial,
        ..Chosen::default()
    };
    let module_key = files.module_key()?;
    drop(files);
    // This comes last, so that few boots are counted which never reach the log disk.
    let tpm = tpm::take(chosen.locked_loader && table.locked.has(flags::BIND_KEYS))?;
    chosen.rng_seed.extend(tpm.iter().flat_map(|tpm| &tpm.random));

    let smbios = [ConfigTableEntry::SMBIOS_GUID, ConfigTableEntry::SMBIOS3_GUID];
    let mut uefi = Box::new(Uefi {
        acpi,
        memory_map: Vec::new(),
        vendor: system::firmware_vendor().to_u16_slice_with_nul().into(),
        revision: system::firmware_revision(),
        tables: smbios.into_iter().filter_map(find_table).collect(),
        secure_boot,
        module_key,
        tpm: tpm.map(|tpm| tpm.for_daemon),
        runtime: runtime::prepare(),
    });
    // SAFETY: no protocol is still open, and the heap is the loader's own.
    let map = unsafe { boot::exit_boot_services(None) };
    uefi.memory_map = map.entries().copied().collect();
    core::mem::forget(map);
    memory_map::describe(&mut board, &uefi.memory_map);
    Ok(Firmware { board, description: Description::Uefi(uefi), chosen })
}

fn find_table(guid: Guid) -> Option<(Guid, u64)> {
    system::with_config_table(|tables| {
        tables.iter().find(|table| table.guid == guid).map(|table| (guid, table.address as u64))
    })
}

fn random_seed() -> Option<Vec<u8>> {
    let handle = boot::get_handle_for_protocol::<Rng>().ok()?;
    let mut seed = alloc::vec![0; 32];
    boot::open_protocol_exclusive::<Rng>(handle).ok()?.get_rng(None, &mut seed).ok()?;
    Some(seed)
}

fn print(line: impl Display) {
    system::with_stdout(|console| writeln!(console, "hitchhiker: {line}").ok());
}

//! The runtime services that Linux gets: a clock that starts from the firmware's and then follows
//! the counter, and the variable `SecureBoot`.
//!
//! The functions in `.runtime` are copied into Linux's memory and run there, at EL1. They may use
//! nothing outside that section, not even a constant.

use core::arch::asm;

use aarch64_cpu::registers::CNTVCT_EL0;
use hk_loader::uefi::{RUNTIME_PAGE, Runtime, RuntimeData, calendar};
use hk_platform::bare::counter;
use hk_platform::bare::registers::*;
use uefi_raw::Status;
use uefi_raw::table::runtime::{TimeCapabilities, VariableAttributes};
use uefi_raw::time::Time;

unsafe extern "C" {
    safe static __runtime: [u8; 0];
    safe static __runtime_end: [u8; 0];
}

pub fn prepare() -> Runtime {
    let [start, end] = [&__runtime, &__runtime_end].map(|symbol| symbol.as_ptr() as u64);
    let now = uefi::runtime::get_time().ok().and_then(|now| {
        let (hour, minute, second) = (now.hour(), now.minute(), now.second());
        let (year, month, day) = (now.year(), now.month(), now.day());
        calendar::seconds(&Time { year, month, day, hour, minute, second, ..Time::invalid() })
    });
    Runtime {
        // SAFETY: el2.ld puts the section between these symbols.
        code: unsafe { core::slice::from_raw_parts(start as *const u8, (end - start) as usize) },
        get_time: get_time as *const () as u64 - start,
        set_time: set_time as *const () as u64 - start,
        get_variable: get_variable as *const () as u64 - start,
        unsupported: unsupported as *const () as u64 - start,
        epoch: now.map(|seconds| epoch_for(seconds, counter())),
    }
}

#[inline(always)]
fn epoch_for(seconds: u64, counter: u64) -> u64 {
    seconds.wrapping_mul(CNTFRQ_EL0.get()).wrapping_sub(counter)
}

#[inline(always)]
fn data() -> *mut RuntimeData {
    let here: u64;
    // SAFETY: it only reads the program counter.
    unsafe { asm!("adr {}, .", out(reg) here, options(nomem, nostack)) };
    (here | (RUNTIME_PAGE - 1)).wrapping_add(1) as *mut RuntimeData
}

#[unsafe(link_section = ".runtime")]
extern "efiapi" fn get_time(time: &mut Time, abilities: Option<&mut TimeCapabilities>) -> Status {
    /// The 50 parts per million of a usual crystal, in UEFI's unit.
    const ACCURACY: u32 = 50_000_000;
    // SAFETY: the loader put it there, and UEFI lets only one call run at a time.
    let ticks = unsafe { (*data()).epoch }.wrapping_add(CNTVCT_EL0.get());
    *time = calendar::date(ticks / CNTFRQ_EL0.get().max(1));
    if let Some(abilities) = abilities {
        (abilities.resolution, abilities.accuracy) = (1, ACCURACY);
        abilities.sets_to_zero = true.into();
    }
    Status::SUCCESS
}

/// Sets the clock, until the next reset.
#[unsafe(link_section = ".runtime")]
extern "efiapi" fn set_time(time: &Time) -> Status {
    let Some(seconds) = calendar::seconds(time) else { return Status::INVALID_PARAMETER };
    // SAFETY: as in `get_time`.
    unsafe { (*data()).epoch = epoch_for(seconds, CNTVCT_EL0.get()) };
    Status::SUCCESS
}

/// Gives the one variable. Linux takes the machine owner's keys only if that says that Secure Boot
/// is on.
#[unsafe(link_section = ".runtime")]
unsafe extern "efiapi" fn get_variable(
    name: *const u16,
    vendor: *const u8,
    attributes: Option<&mut VariableAttributes>,
    size: &mut usize,
    value: *mut u8,
) -> Status {
    // SAFETY: as in `get_time`. The caller gives a GUID, and a name that ends with a zero.
    let is_ours = unsafe {
        let ours = &*data();
        starts_with(vendor, &ours.vendor) && starts_with(name, &ours.name[.."SecureBoot\0".len()])
    };
    if !is_ours {
        return Status::NOT_FOUND;
    }
    if core::mem::replace(size, 1) == 0 {
        return Status::BUFFER_TOO_SMALL;
    }
    if let Some(attributes) = attributes {
        *attributes = VariableAttributes::BOOTSERVICE_ACCESS | VariableAttributes::RUNTIME_ACCESS;
    }
    // SAFETY: the caller has said that there is room.
    unsafe { value.write(1) };
    Status::SUCCESS
}

/// Reads no further than the first difference.
#[inline(always)]
unsafe fn starts_with<T: Copy + PartialEq>(mut theirs: *const T, ours: &[T]) -> bool {
    for &unit in ours {
        // SAFETY: the caller's. A volatile read cannot become a call of `memcmp`.
        if unsafe { theirs.read_volatile() } != unit {
            return false;
        }
        theirs = theirs.wrapping_add(1);
    }
    true
}

#[unsafe(link_section = ".runtime")]
extern "efiapi" fn unsupported() -> Status {
    Status::UNSUPPORTED
}

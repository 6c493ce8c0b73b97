//! The runtime services that Linux gets: a clock that starts from the firmware's and then follows
//! the counter.
//!
//! The functions in `.runtime` are copied into Linux's memory and run there, at EL1. They may use
//! nothing outside that section, not even a constant.

use core::arch::asm;

use aarch64_cpu::registers::CNTVCT_EL0;
use hk_loader::uefi::{RUNTIME_PAGE, Runtime, calendar};
use hk_platform::bare::counter;
use hk_platform::bare::registers::*;
use uefi_raw::Status;
use uefi_raw::table::runtime::TimeCapabilities;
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
        unsupported: unsupported as *const () as u64 - start,
        epoch: now.map(|seconds| epoch_for(seconds, counter())),
    }
}

#[inline(always)]
fn epoch_for(seconds: u64, counter: u64) -> u64 {
    seconds.wrapping_mul(CNTFRQ_EL0.get()).wrapping_sub(counter)
}

/// The copy's [`Runtime::epoch`].
#[inline(always)]
fn epoch() -> *mut u64 {
    let here: u64;
    // SAFETY: it only reads the program counter.
    unsafe { asm!("adr {}, .", out(reg) here, options(nomem, nostack)) };
    (here | (RUNTIME_PAGE - 1)).wrapping_add(1) as *mut u64
}

#[unsafe(link_section = ".runtime")]
extern "efiapi" fn get_time(time: &mut Time, abilities: Option<&mut TimeCapabilities>) -> Status {
    /// The 50 parts per million of a usual crystal, in UEFI's unit.
    const ACCURACY: u32 = 50_000_000;
    // SAFETY: the loader put it there, and UEFI lets only one call run at a time.
    let ticks = unsafe { epoch().read() }.wrapping_add(CNTVCT_EL0.get());
    *time = calendar::date(ticks / CNTFRQ_EL0.get().max(1));
    if let Some(abilities) = abilities {
        (abilities.resolution, abilities.accuracy) = (1, ACCURACY);
        abilities.sets_to_zero = true.into();
    }
    Status::SUCCESS
}

/// The new time lasts until the next reset.
#[unsafe(link_section = ".runtime")]
extern "efiapi" fn set_time(time: &Time) -> Status {
    let Some(seconds) = calendar::seconds(time) else { return Status::INVALID_PARAMETER };
    // SAFETY: as in `get_time`.
    unsafe { epoch().write(epoch_for(seconds, CNTVCT_EL0.get())) };
    Status::SUCCESS
}

#[unsafe(link_section = ".runtime")]
extern "efiapi" fn unsupported() -> Status {
    Status::UNSUPPORTED
}

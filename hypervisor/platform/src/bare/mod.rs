//! The real machine at EL2, for the loader's program and the monitor's alike.
//!
//! Until the MMU is on, exclusive and unaligned accesses do not work. So nothing here takes a lock.

mod clock;
pub mod console;
pub mod heap;
pub mod memory;
pub mod registers;

use core::arch::{asm, global_asm};
use core::fmt;
use core::panic::PanicInfo;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use aarch64_cpu::asm::wfi;
use aarch64_cpu::registers::MAIR_EL2;
use hk_abi::clock::Clock;

pub use self::clock::counter;
use self::registers::*;
use crate::translation::AddressSize;
use crate::{Platform, psci, watchdog};

/// Whether a reset would bring back an older image.
pub static ON_TRIAL: AtomicBool = AtomicBool::new(false);

/// Whether the firmware has PSCI. Without it an SMC is an exception, and only the [`WATCHDOG`] can
/// stop the board.
static HAS_PSCI: AtomicBool = AtomicBool::new(true);
static WATCHDOG: AtomicU64 = AtomicU64::new(0);

/// `MAIR_EL2`, whose indices are those of `DESCRIPTOR::AttrIndx`. A write to a device is not
/// acknowledged early, or an access to a BAR could overtake its enabling.
const ATTRIBUTES: u64 = bits(&[
    MAIR_EL2::Attr0_Device::nonGathering_nonReordering_noEarlyWriteAck,
    MAIR_EL2::Attr1_Normal_Inner::WriteBack_NonTransient_ReadWriteAlloc,
    MAIR_EL2::Attr1_Normal_Outer::WriteBack_NonTransient_ReadWriteAlloc,
]);
/// `TCR_EL2`, to which each CPU adds its own `PS`.
const TRANSLATION: u64 = TCR_EL2_RES1
    | bits(&[
        TCR_EL2::T0SZ.val(AddressSize::LARGEST.t0sz()),
        TCR_EL2::TG0::KiB_4,
        TCR_EL2::SH0::Inner,
        TCR_EL2::ORGN0::WriteBack_ReadAlloc_WriteAlloc_Cacheable,
        TCR_EL2::IRGN0::WriteBack_ReadAlloc_WriteAlloc_Cacheable,
    ]);
/// `SCTLR_EL2`: the MMU, both caches, the stack alignment check, and no execution of what is
/// writable.
const CONTROL: u64 = {
    use SCTLR_EL2::{C, I, M, SA, WXN};
    SCTLR_EL2_RES1 | bits(&[M::SET, C::SET, I::SET, SA::SET, WXN::SET])
};

const EXTERNAL_ABORT: u64 = 0b01_0000;

global_asm!(
    include_str!("start.S"),
    attributes = const ATTRIBUTES,
    translation = const TRANSLATION,
    reset = const SCTLR_EL2_RES1,
    control = const CONTROL,
    all_masked = const bits(&[DAIF::D::SET, DAIF::A::SET, DAIF::I::SET, DAIF::F::SET]),
    no_traps = const HCR_EL2::RW::EL1IsAarch64.value,
    range_shift = const ID_AA64MMFR0_EL1::PARange.shift,
    range_bits = const ID_AA64MMFR0_EL1::PARange.mask.count_ones(),
    largest = const TCR_EL2::PS::Value::Bits_48 as u64,
    ps_shift = const TCR_EL2::PS.shift,
    // The lowest bits say whether a table walk met the error, and at which level.
    abort_fields = const ESR_EL2::EC::SET.value | ISS_ABORT::FSC.val(0b11_1000).value,
    external_abort = const ESR_EL2::EC::DataAbortCurrentEL.value | ISS_ABORT::FSC.val(EXTERNAL_ABORT).value,
    own_fault = sym own_fault,
);

/// A CPU with its clock, which makes it a [`Platform`].
pub trait Bare {
    fn clock(&self) -> Clock;
}

impl Bare for Clock {
    fn clock(&self) -> Clock {
        *self
    }
}

impl<T: Bare> Platform for T {
    fn now(&self) -> u64 {
        self.clock().nanos(counter())
    }

    fn print(&self, line: fmt::Arguments<'_>) {
        console::print(line);
    }

    fn firmware(&self, mut x: [u64; 8]) -> [u64; 4] {
        // SAFETY: the SMCCC lets the firmware change only the registers that a C call may.
        unsafe {
            asm!(
                ".inst 0xd4000003", // smc #0, which the assembler takes only with EL3 enabled
                inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
                in("x4") x[4], in("x5") x[5], in("x6") x[6], in("x7") x[7],
                clobber_abi("C"),
            );
        }
        [x[0], x[1], x[2], x[3]]
    }
}

/// Prints the cause and powers off, so that Linux never runs without the monitor. An image on trial
/// resets instead, since the boot loader has another.
pub fn stop(cause: impl fmt::Display) -> ! {
    console::print(format_args!("{cause}"));
    console::flush();
    let end = if ON_TRIAL.load(Relaxed) { psci::SYSTEM_RESET } else { psci::SYSTEM_OFF };
    if HAS_PSCI.load(Relaxed) {
        Clock::default().firmware([end.into(), 0, 0, 0, 0, 0, 0, 0]);
    }
    watchdog::end(&Clock::new(counter(), CNTFRQ_EL0.get()), WATCHDOG.load(Relaxed), end);
    park()
}

/// Has [`stop`] use this watchdog, or with zero just park, and not call the firmware.
pub fn do_without_psci(watchdog: u64) {
    HAS_PSCI.store(false, Relaxed);
    WATCHDOG.store(watchdog, Relaxed);
}

pub fn park() -> ! {
    loop {
        wfi();
    }
}

extern "C" fn own_fault() -> ! {
    panic!("exception {:#x} at {:#x}, address {:#x}", ESR_EL2.get(), ELR_EL2.get(), FAR_EL2.get());
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    stop(format_args!("the monitor {info}"))
}

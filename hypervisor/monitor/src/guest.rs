//! Running a guest until it exits, and giving Linux an exception.

use core::arch::global_asm;
use core::mem::offset_of;

use hk_core::Fault;
use hk_core::hardware::{Exit, Ipa, Registers, Va};

use crate::sysreg::{field, read, set};

global_asm!(include_str!("guest.S"), own_fault = sym own_fault);

const _: () = assert!(offset_of!(Registers, pc) == 248 && offset_of!(Registers, pstate) == 256);

unsafe extern "C" {
    fn hk_run_guest(registers: &mut Registers) -> u64;
}

extern "C" fn own_fault() -> ! {
    panic!(
        "exception {:#x} at {:#x}, address {:#x}",
        read!("esr_el2"),
        read!("elr_el2"),
        read!("far_el2")
    );
}

pub fn run(registers: &mut Registers) -> Exit {
    // SAFETY: it keeps the callee-saved registers, and stage 2 keeps the guest from Rust's memory.
    // `pstate` is what the hardware saved or a constant, so it never names EL2.
    if unsafe { hk_run_guest(registers) } != 0 {
        return Exit::Interrupt;
    }
    let virtual_address = read!("far_el2");
    let page = (read!("hpfar_el2") & 0xfff_ffff_fff0) << 8;
    Exit::Trap {
        syndrome: read!("esr_el2"),
        address: Ipa(page | virtual_address & 0xfff),
        virtual_address: Va(virtual_address),
    }
}

/// Does what the CPU does when an instruction faults to EL1.
pub fn inject(linux: &mut Registers, fault: Fault) {
    const LONG_INSTRUCTION: u64 = 1 << 25;
    const EXTERNAL: u64 = 0x10;
    // The one fault that Linux's exception tables fix up and that it does not retry for ever: to
    // its own page tables, nothing is wrong.
    const ALIGNMENT: u64 = 0x21;

    let (vector, from_el1) = match linux.pstate & 0x1f {
        0b0_0100 => (0x000, true),
        0b0_0101 => (0x200, true),
        0b0_0000 => (0x400, false),
        _ => (0x600, false),
    };
    let abort = |class: u64, address: Va, details: u64| {
        set!("far_el1", address.0);
        (class + u64::from(from_el1)) << 26 | details
    };
    let syndrome = match fault {
        Fault::Undefined => 0,
        Fault::Fetch(address) => abort(0x20, address, EXTERNAL),
        Fault::Data { address, write } => abort(
            0x24,
            address,
            u64::from(write) << 6 | if from_el1 { ALIGNMENT } else { EXTERNAL },
        ),
    };
    set!("esr_el1", syndrome | LONG_INSTRUCTION);
    set!("elr_el1", linux.pc);
    set!("spsr_el1", linux.pstate);
    linux.pc = read!("vbar_el1").wrapping_add(vector);
    linux.pstate = handler_state(linux.pstate);
}

fn handler_state(interrupted: u64) -> u64 {
    const FLAGS: u64 = 0xf << 28;
    const CONSTANT_TIME: u64 = 1 << 24;
    const NO_USER_ACCESS: u64 = 1 << 22;
    const NO_TAG_CHECKS: u64 = 1 << 25;
    const STORE_BYPASS: u64 = 1 << 12;
    let control = read!("sctlr_el1");
    let has_tags = field(read!("id_aa64pfr1_el1"), 8) != 0;
    let set_bits = [
        (control & 1 << 23 == 0, NO_USER_ACCESS),
        (control & 1 << 44 != 0, STORE_BYPASS),
        (has_tags, NO_TAG_CHECKS),
    ];
    let kept =
        Registers::entering(0, 0).pstate | interrupted & (FLAGS | CONSTANT_TIME | NO_USER_ACCESS);
    set_bits.iter().filter(|(applies, _)| *applies).fold(kept, |state, (_, bit)| state | bit)
}

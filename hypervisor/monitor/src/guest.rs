//! Running a guest until it exits, and giving Linux an exception.

use core::arch::global_asm;
use core::mem::offset_of;

use hk_abi::PAGE_BYTES;
use hk_core::Fault;
use hk_core::hardware::{Exit, Ipa, Registers, Va};

use hk_platform::bare::registers::*;

global_asm!(include_str!("guest.S"));

const _: () = assert!(offset_of!(Registers, pc) == 248 && offset_of!(Registers, pstate) == 256);

unsafe extern "C" {
    fn hk_run_guest(registers: &mut Registers) -> u64;
}

pub fn run(registers: &mut Registers) -> Exit {
    // SAFETY: it keeps the callee-saved registers, and stage 2 keeps the guest from Rust's memory.
    // `pstate` is what the hardware saved or a constant, so it never names EL2.
    if unsafe { hk_run_guest(registers) } != 0 {
        return Exit::Interrupt;
    }
    let virtual_address = FAR_EL2.get();
    let page = HPFAR_EL2.read(HPFAR_EL2::FIPA);
    Exit::Trap {
        syndrome: ESR_EL2.get(),
        address: Ipa(page * PAGE_BYTES as u64 + virtual_address % PAGE_BYTES as u64),
        virtual_address: Va(virtual_address),
    }
}

/// Does what the CPU does when an instruction faults to EL1.
pub fn inject(linux: &mut Registers, fault: Fault) {
    use ESR_EL1::EC;
    use SPSR_EL2::M::{EL0t, EL1h, EL1t};
    const EXTERNAL: u64 = 0x10;
    // The one fault that Linux's exception tables fix up and that it does not retry for ever: to
    // its own page tables, nothing is wrong.
    const ALIGNMENT: u64 = 0x21;

    let (vector, from_el1) = match SPSR_EL1::M.read(linux.pstate) {
        mode if mode == EL1t.value => (0x000, true),
        mode if mode == EL1h.value => (0x200, true),
        mode if mode == EL0t.value => (0x400, false),
        _ => (0x600, false),
    };
    let abort = |address: Va, write: bool, status: u64| {
        FAR_EL1.set(address.0);
        ESR_EL1::ISS.val((ISS_ABORT::WnR.val(write.into()) + ISS_ABORT::FSC.val(status)).value)
    };
    let syndrome = match (fault, from_el1) {
        (Fault::Undefined, _) => EC::Unknown,
        (Fault::Fetch(address), true) => EC::InstrAbortCurrentEL + abort(address, false, EXTERNAL),
        (Fault::Fetch(address), false) => EC::InstrAbortLowerEL + abort(address, false, EXTERNAL),
        (Fault::Data { address, write }, true) => {
            EC::DataAbortCurrentEL + abort(address, write, ALIGNMENT)
        }
        (Fault::Data { address, write }, false) => {
            EC::DataAbortLowerEL + abort(address, write, EXTERNAL)
        }
    };
    ESR_EL1.write(syndrome + ESR_EL1::IL::SET);
    ELR_EL1.set(linux.pc);
    SPSR_EL1.set(linux.pstate);
    linux.pc = VBAR_EL1.get().wrapping_add(vector);
    linux.pstate = handler_state(linux.pstate);
}

/// The PSTATE with which the CPU would enter an exception handler at EL1.
fn handler_state(interrupted: u64) -> u64 {
    use SPSR_EL1::{DIT, NZCV, PAN, SSBS, TCO};
    let no_user_access = PAN.is_set(interrupted) || !SCTLR_EL1.is_set(SCTLR_EL1::SPAN);
    let state = NZCV.val(NZCV.read(interrupted))
        + DIT.val(DIT.read(interrupted))
        + PAN.val(no_user_access.into())
        + SSBS.val(SCTLR_EL1.read(SCTLR_EL1::DSSBS))
        + TCO.val(ID_AA64PFR1_EL1.is_set(ID_AA64PFR1_EL1::MTE).into());
    state.modify(Registers::entering(0, 0).pstate)
}

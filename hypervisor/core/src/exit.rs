//! Handles each exit from Linux to the monitor.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hk_platform::{PAGE, Span};

use crate::daemon::Daemon;
use crate::deadline::Deadline;
use crate::filter::{Access, Filter};
use crate::firmware::StrayCpu;
use crate::hardware::{Exit, Hardware, Ipa, Registers, Va};
use crate::hypercall::Hypercalls;
use crate::integrity::Integrity;
use crate::power::Power;
use crate::sealer::Sealer;
use crate::syndrome::{ESR_EL2, Syndrome, is_hypercall};
use crate::violation::Violation;

/// The exception that Linux takes for an instruction that the monitor refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Undefined,
    Fetch(Va),
    Data { address: Va, write: bool },
}

/// Gives each exit to the part that owns it. It has no state of its own.
pub struct Dispatcher {
    pub(crate) sealer: Arc<Sealer>,
    pub(crate) filters: Vec<Arc<dyn Filter>>,
    pub(crate) deadline: Arc<Deadline>,
    pub(crate) integrity: Arc<Integrity>,
    pub(crate) daemon: Arc<Daemon>,
    pub hypercalls: Hypercalls,
    pub power: Power,
    pub(crate) handoff: u64,
}

impl Dispatcher {
    /// Takes the other CPUs out of the firmware's spin-table. It must succeed before any CPU enters
    /// Linux.
    pub fn gather_cpus(&self, hw: &impl Hardware) -> Result<(), StrayCpu> {
        self.power.firmware.gather_cpus(hw)
    }

    /// Returns the registers with which this CPU enters Linux, or `None` if Linux did not ask for
    /// it to start.
    pub fn start_cpu(&self, hw: &impl Hardware) -> Option<Registers> {
        self.power.enter_linux(hw)
    }

    /// Reports that Linux has changed `VBAR_EL1` since it was entered. Call it before
    /// [`Self::handle`].
    pub fn vectors_moved(
        &self,
        hw: &impl Hardware,
        linux: &Registers,
        values: [u64; 2],
        entered: u64,
    ) {
        self.integrity.vectors_moved(hw, linux, values, entered);
    }

    /// Handles one exit, and leaves `linux` ready to resume or to take the fault.
    pub fn handle(
        &self,
        hw: &impl Hardware,
        linux: &mut Registers,
        exit: Exit,
    ) -> Result<(), Fault> {
        use ESR_EL2::EC::Value as Class;

        let Exit::Trap { syndrome, address: Ipa(address), virtual_address } = exit else {
            self.deadline.interrupt(hw);
            self.daemon.run_if_overdue(hw);
            return Ok(());
        };
        // Only an HVC has already advanced the PC when it traps.
        if is_hypercall(syndrome) {
            self.hypercalls.serve(hw, linux);
            return Ok(());
        }
        let pc = linux.pc;
        let (trap, syndrome) = (Violation::Trap { syndrome, pc }, Syndrome::new(syndrome));
        let refuse = |violation, fault| {
            self.sealer.violation(hw, violation);
            Err(fault)
        };
        let is_unmapped = syndrome.matches_all(ESR_EL2::FSC::Translation);
        // A permission fault need not give the IPA, unless it happened in a stage 1 walk.
        let names_page = !syndrome.matches_all(ESR_EL2::FSC::Permission + ESR_EL2::S1PTW::CLEAR);
        match syndrome.read_as_enum(ESR_EL2::EC) {
            Some(Class::SMC64) if !syndrome.is_set(ESR_EL2::imm16) => self.power.serve(hw, linux),
            // The architecture lets any wait end early, and WFIT must not end late.
            Some(Class::WFx) if syndrome.is_set(ESR_EL2::TI_HAS_LIMIT) => {}
            Some(Class::WFx) => {
                self.deadline.idle(hw);
                self.daemon.run_if_overdue(hw);
            }
            Some(Class::SystemRegister) if syndrome.matches_all(crate::syndrome::sgi_write()) => {
                hw.send_sgi(linux.get(syndrome.read(ESR_EL2::Rt)));
            }
            // The page is back in stage 2: this CPU saw the lane's new limit before its walk saw
            // the new entry. Linux repeats the access.
            Some(Class::DataAbort) if is_unmapped && self.sealer.is_mapped(hw, address) => {
                return Ok(());
            }
            // Another CPU is splitting a block. Linux repeats the access.
            Some(Class::DataAbort | Class::InstructionAbort)
                if is_unmapped && self.integrity.linux_ram.holds(address, 1) =>
            {
                return Ok(());
            }
            Some(Class::DataAbort | Class::InstructionAbort)
                if syndrome.matches_all(ESR_EL2::FSC::Permission)
                    && let Some(is_done) = self.integrity.write(
                        hw,
                        linux,
                        syndrome,
                        Ipa(address),
                        virtual_address,
                    ) =>
            {
                if !is_done {
                    return Ok(());
                }
            }
            Some(Class::DataAbort) => {
                if !is_unmapped || self.emulate(hw, linux, syndrome, address).is_none() {
                    let write = syndrome.is_set(ESR_EL2::WnR);
                    let access = if write { "write" } else { "read" };
                    // The handoff is the only protected page that is mapped and can fault for
                    // permission.
                    let address = if names_page { address } else { self.handoff + address % PAGE };
                    let fault = Fault::Data { address: virtual_address, write };
                    return refuse(Violation::Memory { access, address, pc }, fault);
                }
            }
            Some(Class::InstructionAbort) => {
                let fetch = Violation::Memory { access: "execute", address, pc };
                return refuse(
                    if names_page { fetch } else { trap },
                    Fault::Fetch(virtual_address),
                );
            }
            _ => return refuse(trap, Fault::Undefined),
        }
        linux.pc = pc.wrapping_add(if syndrome.is_set(ESR_EL2::IL) { 4 } else { 2 });
        Ok(())
    }

    /// Carries out a plain load or store on a filtered device.
    fn emulate(
        &self,
        hw: &impl Hardware,
        linux: &mut Registers,
        syndrome: Syndrome,
        address: u64,
    ) -> Option<()> {
        let width = 2u64.pow(syndrome.read(ESR_EL2::SAS) as u32);
        if !syndrome.is_set(ESR_EL2::ISV) || !address.is_multiple_of(width) {
            return None;
        }
        let register = syndrome.read(ESR_EL2::SRT);
        let unused_bits = u64::BITS - 8 * width as u32;
        let value = syndrome
            .is_set(ESR_EL2::WnR)
            .then(|| linux.get(register) << unused_bits >> unused_bits);
        let access = Access { bytes: Span::new(address, width), value };
        let report = |violation| self.sealer.violation(hw, violation);
        let loaded = self.filters.iter().find_map(|filter| filter.access(hw, access, &report))?;
        if let Some(target) = linux.x.get_mut(register as usize).filter(|_| value.is_none()) {
            let top = loaded << unused_bits;
            let is_signed = syndrome.is_set(ESR_EL2::SSE);
            let extended =
                if is_signed { (top as i64 >> unused_bits) as u64 } else { top >> unused_bits };
            *target =
                if syndrome.is_set(ESR_EL2::SF) { extended } else { u64::from(extended as u32) };
        }
        Some(())
    }
}

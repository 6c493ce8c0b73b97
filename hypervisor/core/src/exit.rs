//! Every way from Linux into the monitor.

use crate::hardware::{Exit, Hardware, Ipa, Registers, Va};
use crate::log::Violation;
use crate::tables::is_pool_page_open;
use crate::{Monitor, PAGE};

/// What Linux gets instead of an instruction that was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Undefined,
    Fetch(Va),
    Data { address: Va, write: bool },
}

/// `ESR_EL2`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Syndrome(pub u64);

impl Syndrome {
    const WAIT: u64 = 0x01;
    const HVC: u64 = 0x16;
    const SMC: u64 = 0x17;
    const SYSTEM_REGISTER: u64 = 0x18;
    const FETCH_ABORT: u64 = 0x20;
    const DATA_ABORT: u64 = 0x24;

    /// A write to `ICC_SGI1R_EL1`, less the register that holds the value.
    const SGI_WRITE: u64 = 3 << 20 | 5 << 17 | 12 << 10 | 11 << 1;

    fn field(self, low: u32, bits: u32) -> u64 {
        (self.0 >> low) & ((1 << bits) - 1)
    }

    fn class(self) -> u64 {
        self.field(26, 6)
    }

    /// The SMCCC has only immediate zero.
    pub(crate) fn is_hypercall(self) -> bool {
        self.class() == Self::HVC && self.field(0, 16) == 0
    }

    fn is_write(self) -> bool {
        self.field(6, 1) != 0
    }

    /// Of an abort: stage 2 had no entry.
    fn is_unmapped(self) -> bool {
        self.field(2, 4) == 0b0001
    }

    /// Of an abort: whether the CPU has said which page. For a lack of permission it need not,
    /// unless that was a table walk's.
    fn names_page(self) -> bool {
        self.field(2, 4) != 0b0011 || self.field(7, 1) != 0
    }

    /// Of a wait: `WFIT`, not `WFI`.
    fn has_time_limit(self) -> bool {
        self.field(1, 1) != 0
    }

    fn instruction_bytes(self) -> u64 {
        2 << self.field(25, 1)
    }
}

/// One load or store that Linux aimed at a filtered device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceAccess {
    pub address: Ipa,
    /// In bytes. The address is a multiple of it.
    pub width: u8,
    /// What a store writes.
    pub value: Option<u64>,
}

impl Monitor<'_> {
    /// Acts on an exit of Linux's, and leaves `linux` ready to resume or to take the fault.
    pub fn handle(
        &self,
        hw: &impl Hardware,
        linux: &mut Registers,
        exit: Exit,
    ) -> Result<(), Fault> {
        let Exit::Trap { syndrome, address, virtual_address } = exit else {
            self.interrupt(hw);
            self.lend_time(hw);
            return Ok(());
        };
        let syndrome = Syndrome(syndrome);
        let pc = linux.pc;
        let refuse = |violation, fault| {
            self.violation(hw, violation);
            Err(fault)
        };
        match syndrome.class() {
            // An HVC alone has retired when it traps.
            _ if syndrome.is_hypercall() => {
                self.hypercall(hw, linux);
                return Ok(());
            }
            Syndrome::SMC if syndrome.field(0, 16) == 0 => self.firmware_call(hw, linux),
            // Any wait may end early, and this one must not end late.
            Syndrome::WAIT if syndrome.has_time_limit() => {}
            Syndrome::WAIT => self.rest(hw),
            Syndrome::SYSTEM_REGISTER
                if syndrome.field(0, 22) & !(31 << 5) == Syndrome::SGI_WRITE =>
            {
                hw.send_sgi(linux.get(syndrome.field(5, 5)));
            }
            // A CPU may walk stage 2 before a page returns, and yet read the lane's limit after.
            Syndrome::DATA_ABORT if syndrome.is_unmapped() && self.has_returned(hw, address) => {
                return Ok(());
            }
            Syndrome::DATA_ABORT => {
                if self.emulate(hw, linux, syndrome, address).is_none() {
                    let write = syndrome.is_write();
                    let access = if write { "write" } else { "read" };
                    // Only the handoff pages are mapped and yet refuse data.
                    let in_handoff = Ipa(self.handoff + address.0 % PAGE);
                    let address = if syndrome.names_page() { address } else { in_handoff };
                    let fault = Fault::Data { address: virtual_address, write };
                    return refuse(Violation::Memory { access, address, pc }, fault);
                }
            }
            Syndrome::FETCH_ABORT => {
                let violation = if syndrome.names_page() {
                    Violation::Memory { access: "execute", address, pc }
                } else {
                    Violation::Trap { syndrome: syndrome.0, pc }
                };
                return refuse(violation, Fault::Fetch(virtual_address));
            }
            _ => return refuse(Violation::Trap { syndrome: syndrome.0, pc }, Fault::Undefined),
        }
        linux.pc = pc.wrapping_add(syndrome.instruction_bytes());
        Ok(())
    }

    fn has_returned(&self, hw: &impl Hardware, address: Ipa) -> bool {
        self.pool.contains(address.0) && is_pool_page_open(hw, self.linux_space, address.0)
    }

    /// Carries out a plain load or store on a filtered device.
    fn emulate(
        &self,
        hw: &impl Hardware,
        linux: &mut Registers,
        syndrome: Syndrome,
        address: Ipa,
    ) -> Option<()> {
        let width = 1 << syndrome.field(22, 2);
        let describes_instruction = syndrome.field(24, 1) != 0;
        if !describes_instruction || !syndrome.is_unmapped() || !address.0.is_multiple_of(width) {
            return None;
        }
        let register = syndrome.field(16, 5);
        let unused_bits = 64 - 8 * width as u32;
        let value = syndrome.is_write().then(|| linux.get(register) << unused_bits >> unused_bits);
        let loaded = self.filter(hw, DeviceAccess { address, width: width as u8, value })?;
        if let Some(target) = linux.x.get_mut(register as usize).filter(|_| value.is_none()) {
            let top = loaded << unused_bits;
            let signed = syndrome.field(21, 1) != 0;
            let extended =
                if signed { (top as i64 >> unused_bits) as u64 } else { top >> unused_bits };
            let is_64_bit = syndrome.field(15, 1) != 0;
            *target = if is_64_bit { extended } else { u64::from(extended as u32) };
        }
        Some(())
    }

    /// What a load returns, or `None` if no filtered device is there. A refused store is dropped.
    fn filter(&self, hw: &impl Hardware, access: DeviceAccess) -> Option<u64> {
        #[cfg(feature = "record")]
        if let Some(loaded) = self.recorder.access(hw, access) {
            return Some(loaded);
        }
        let pci = || self.pci.as_ref()?.lock().access(hw, access);
        let result = self.gic.as_ref().and_then(|gic| gic.access(hw, access)).or_else(pci)?;
        Some(result.unwrap_or_else(|violation| {
            self.violation(hw, violation);
            0
        }))
    }
}

impl Registers {
    /// Number 31 is the zero register.
    fn get(&self, number: u64) -> u64 {
        self.x.get(number as usize).copied().unwrap_or(0)
    }

    /// The arguments of a call, with its function id first.
    pub(crate) fn arguments(&self) -> [u64; 8] {
        let [a, b, c, d, e, f, g, h, ..] = self.x;
        [a, b, c, d, e, f, g, h]
    }

    /// Sets `x0` to the status of a call, and `x1` and up to its results.
    pub(crate) fn answer<const N: usize>(&mut self, result: Result<[u64; N], hk_abi::Status>) {
        self.x[0] = result.err().unwrap_or(hk_abi::Status::Ok) as u64;
        self.x[1..=N].copy_from_slice(&result.unwrap_or([0; N]));
    }
}

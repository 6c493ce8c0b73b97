//! A daemon that stores whatever is staged, by the real calls.

use std::vec::Vec;

use hk_abi::daemon::{Call, IMAGE, STAGING, STAGING_BYTES};
use hk_abi::linux::Outcome;
use hk_board::Span;
use hk_core::hardware::{Exit, Ipa, Registers, Va};

use super::{HVC, Machine, PAGE, trap};

#[derive(Default)]
pub struct Daemon {
    /// Its stage 2, as the monitor last gave it.
    pub space: u64,
    pub address_bits: u64,
    /// A run of seals.
    pub durable: Vec<u8>,
    /// It stores nothing, as with a full disk.
    pub stalled: bool,
    /// How often it will fault instead of storing.
    pub crashes: u32,
    /// How far the counter moves at each of its calls.
    pub nanos_a_call: i64,
    /// After how long it asks to be run again when it is idle, or zero.
    pub idle_nanos: u64,
}

impl Machine {
    /// Goes on from the call that `pc` names, to the next.
    pub(super) fn run_daemon(&self, registers: &mut Registers) -> Exit {
        const IS_MANAGER: usize = 20;
        let daemon = &mut *self.daemon.borrow_mut();
        self.now.update(|now| now.saturating_add_signed(daemon.nanos_a_call));
        let [first, released, staged, ..] = registers.x;
        if registers.pc == IMAGE as u64 {
            registers.x[IS_MANAGER] = first;
        }
        let idle = (Call::Yield, [Outcome::Idle as u64, daemon.idle_nanos, 0]);
        let (call, arguments) = match Call::from_code(registers.pc as u32) {
            _ if registers.x[IS_MANAGER] != 0 => idle,
            None => (Call::Opened, [1, 16, 1]),
            Some(Call::Ring) if released == staged || daemon.stalled => idle,
            Some(Call::Ring) if daemon.crashes > 0 => {
                daemon.crashes -= 1;
                return Exit::Trap { syndrome: 0, address: Ipa(0), virtual_address: Va(0) };
            }
            Some(Call::Ring) => {
                let run =
                    Span::new(STAGING as u64 + released % STAGING_BYTES as u64, staged - released);
                for page in (run.pages().start..run.end).step_by(PAGE as usize) {
                    let (start, end) = (run.start.max(page), run.end.min(page + PAGE));
                    let at = self
                        .translate(daemon.space, daemon.address_bits, start)
                        .expect("the ring is mapped")
                        .address;
                    daemon.durable.extend(self.read(Span::new(at, end - start)));
                }
                (Call::Release, [staged, 0, 0])
            }
            Some(Call::Release) => idle,
            Some(_) => (Call::Ring, [0; 3]),
        };
        (registers.pc, registers.x[0]) = (call as u64, call as u64);
        registers.x[1..4].copy_from_slice(&arguments);
        trap(HVC)
    }
}

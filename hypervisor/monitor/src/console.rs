//! The board's UART, which the monitor shares with Linux and only ever writes to.

use core::fmt::{self, Write};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_board::Uart;
use tock_registers::RegisterLongName;
use tock_registers::fields::FieldValue;

use crate::cpu;
use crate::memory::{load, store};
use crate::registers::*;

/// Linux can stop the UART, and that must not stop the monitor.
const MAX_POLLS: u32 = 100_000;

/// The UART's data register, its status register, and the width of both. Plain words, because a
/// lock does not work while the MMU is off.
static DATA: AtomicU64 = AtomicU64::new(0);
static STATUS: AtomicU64 = AtomicU64::new(0);
static WIDTH: AtomicU64 = AtomicU64::new(0);
/// The status bit that says whether there is room, and its value when there is.
static MASK: AtomicU64 = AtomicU64::new(0);
static READY: AtomicU64 = AtomicU64::new(0);

pub fn attach(uart: Uart) {
    let (status, width, room) = match uart {
        Uart::Pl011 { base } => (base + UARTFR_OFFSET, 4, untyped(UARTFR::TXFF::CLEAR)),
        Uart::Ns16550 { base, shift, width } => {
            (base + (LSR_INDEX << shift), width, untyped(LSR::THRE::SET))
        }
    };
    for (word, value) in [
        (&STATUS, status),
        (&WIDTH, width.into()),
        (&MASK, room.mask()),
        (&READY, room.value),
        (&DATA, uart.base()),
    ] {
        word.store(value, Relaxed);
    }
}

fn untyped(field: FieldValue<u64, impl RegisterLongName>) -> FieldValue<u64, ()> {
    FieldValue::<u64, ()>::new(field.mask(), 0, field.value)
}

pub fn print(line: fmt::Arguments<'_>) {
    if DATA.load(Relaxed) != 0 {
        write!(Console, "hitchhiker: {line}\r\n").ok();
    }
}

/// Lets the UART send what it holds, which the firmware's power-off would cut short.
pub fn flush() {
    const PART_OF_A_SECOND: u64 = 32;
    let end = cpu::counter() + CNTFRQ_EL0.get() / PART_OF_A_SECOND;
    while cpu::counter() < end {}
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let [data, status, width, mask, ready] =
            [&DATA, &STATUS, &WIDTH, &MASK, &READY].map(|word| word.load(Relaxed));
        let room = FieldValue::<u64, ()>::new(mask, 0, ready);
        for byte in text.bytes() {
            (0..MAX_POLLS)
                .find(|_| room.matches_all(load(status, width as u8)))
                .ok_or(fmt::Error)?;
            store(data, width as u8, byte.into());
        }
        Ok(())
    }
}

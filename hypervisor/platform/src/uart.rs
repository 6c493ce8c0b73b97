//! The UARTs that can be the monitor's console.

use crate::register::{Frame, Readable, Register, Writeable};
use crate::setup::{Console, UartKind};
use crate::{Bus, registers};

registers! {
    /// The PL011's data register. A 16550's is in the same place.
    UARTDR @ 0x00, 4 []
    UARTFR @ 0x18, 4 [
        RXFE OFFSET(4) NUMBITS(1) [],
        TXFF OFFSET(5) NUMBITS(1) [],
    ]
    /// The 16550's line status. Its offset counts registers, which boards space as they like.
    LSR @ 5, 1 [
        DR OFFSET(0) NUMBITS(1) [],
        THRE OFFSET(5) NUMBITS(1) [],
    ]
}

impl Console {
    /// Whether it has room for a byte to send, and whether it has received one.
    fn status(self, uart: Frame<'_>) -> (bool, bool) {
        if self.kind == UartKind::Pl011 as u32 {
            let flags = uart.at(UARTFR).extract();
            (!flags.is_set(UARTFR::TXFF), !flags.is_set(UARTFR::RXFE))
        } else {
            let line = uart.at(self.place(LSR)).extract();
            (line.is_set(LSR::THRE), line.is_set(LSR::DR))
        }
    }

    fn place<R>(self, register: Register<R>) -> Register<R> {
        Register::new(register.offset * u64::from(self.stride), self.width as u8)
    }

    /// False if it has no room now.
    pub fn send(self, bus: &dyn Bus, byte: u8) -> bool {
        let uart = Frame { bus, base: self.base };
        self.status(uart).0.then(|| uart.at(self.place(UARTDR)).set(byte.into())).is_some()
    }

    pub fn receive(self, bus: &dyn Bus) -> Option<u8> {
        let uart = Frame { bus, base: self.base };
        self.status(uart).1.then(|| uart.at(self.place(UARTDR)).get() as u8)
    }
}

//! The UARTs that can be the monitor's console. The boot loader has set the line up.

use crate::Bus;
use crate::setup::{Console, UartKind};

/// One direction of a UART: its data register, its status register, a bit of that, and what the
/// bit is when a byte can pass. Registers are counted, because boards space them as they like.
type Direction = (u64, u64, u32, bool);

impl Console {
    /// How it sends, and how it receives.
    fn directions(self) -> Option<[Direction; 2]> {
        Some(match UartKind::from_code(self.kind)? {
            // UARTFR.TXFF and RXFE
            UartKind::Pl011 => [(0, 6, 5, false), (0, 6, 4, false)],
            // LSR.THRE and DR
            UartKind::Ns16550 => [(0, 5, 5, true), (0, 5, 0, true)],
            // UTS.TXFULL and RXEMPTY
            UartKind::Imx => [(16, 45, 4, false), (0, 45, 5, false)],
            // STAT.TDRE and RDRF
            UartKind::Lpuart => [(3, 1, 23, true), (3, 1, 21, true)],
            // SR.TXFULL and RXEMPTY
            UartKind::Cadence => [(12, 11, 4, false), (12, 11, 1, false)],
            // STATUS.TX_FULL and RX_EMPTY
            UartKind::Meson => [(0, 3, 21, false), (1, 3, 20, false)],
            // STATUS.TX_FIFO_FULL and RX_RDY
            UartKind::Armada3700 => [(1, 3, 11, false), (0, 3, 4, true)],
        })
    }

    /// The address of the data register, if a byte can be sent or received now.
    fn ready(self, bus: &dyn Bus, (data, status, bit, when): Direction) -> Option<u64> {
        let address = |register: u64| self.base + register * u64::from(self.stride);
        let is_set = bus.load(address(status), self.width as u8) >> bit & 1 == 1;
        (is_set == when).then(|| address(data))
    }

    /// Sends a byte. Returns false if the UART has no room now.
    pub fn send(self, bus: &dyn Bus, byte: u8) -> bool {
        let data = self.directions().and_then(|[send, _]| self.ready(bus, send));
        data.inspect(|&data| bus.store(data, self.width as u8, byte.into())).is_some()
    }

    pub fn receive(self, bus: &dyn Bus) -> Option<u8> {
        let [_, receive] = self.directions()?;
        Some(bus.load(self.ready(bus, receive)?, self.width as u8) as u8)
    }
}

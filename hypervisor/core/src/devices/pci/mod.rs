//! The PCI configuration filter.
//!
//! Hiding the log controller is not enough: Linux could move another BAR over it, or number a bus
//! so that another device takes its stream id. Extended capabilities (virtual functions, address
//! translation, resizable BARs) are further ways to both, so Linux sees none.

mod function;

use alloc::vec::Vec;

use hk_board::{ADDRESS_LIMIT, PciHost, Span, Window};

use self::function::{
    BARS, BUS_MASTER, COMMAND, DECODE_MEMORY, DECODERS_END, Function, HEADER_END, PRIMARY_BUS,
    SECONDARY_BUS,
};
use crate::PAGE;
use crate::exit::DeviceAccess;
use crate::hardware::Hardware;
use crate::log::Violation;

const EXTENDED: u64 = 0x100;
const FUNCTIONS_A_BUS: u64 = 256;
/// Bridges forward whole mebibytes.
const GRANULE: u64 = 1 << 20;

pub struct PciFilter {
    configuration: Span,
    root_bus: u64,
    /// The virtio functions that were seen to obey the SMMU, if there is one. Only those on the
    /// root bus can be asked.
    checked_virtio: Option<Vec<u64>>,
    /// The windows that Linux may use.
    pub windows: Vec<Window>,
    /// The log controller's device number: its sibling functions can reset it, so all are hidden.
    log_slot: Option<u64>,
    /// The log controller's BARs, in the bus's addresses.
    reserved: Span,
}

impl PciFilter {
    /// Stops every function that the boot loader left running.
    pub fn new(hw: &impl Hardware, host: &PciHost, behind_smmu: bool) -> Self {
        let mut filter = Self {
            configuration: host.configuration,
            root_bus: host.root_bus.into(),
            checked_virtio: None,
            windows: host
                .windows
                .iter()
                .copied()
                .filter(|window| window.span.end <= ADDRESS_LIMIT)
                .collect(),
            log_slot: None,
            reserved: Span::default(),
        };
        filter.quieten(hw, filter.root_bus);
        let window = filter.windows.iter().find(|window| window.is_32_bit_memory());
        let obeys = |index| {
            let function = filter.function(hw, index).filter(|function| function.is_virtio())?;
            function.virtio_uses_smmu(window?)
        };
        let obedient = (0..FUNCTIONS_A_BUS).filter(|&index| obeys(index) == Some(true));
        filter.checked_virtio = behind_smmu.then(|| obedient.collect());
        filter
    }

    fn quieten(&self, hw: &impl Hardware, bus: u64) {
        let first = (bus - self.root_bus) * FUNCTIONS_A_BUS;
        let functions =
            (first..first + FUNCTIONS_A_BUS).filter_map(|index| self.function(hw, index));
        for function in functions.filter(|function| function.exists() && !function.is_host_bridge())
        {
            let below = function.read(SECONDARY_BUS, 1);
            if function.is_bridge() && below > bus {
                self.quieten(hw, below);
            }
            function.write(COMMAND, 2, 0);
        }
    }

    fn function<'a, H>(&self, bus: &'a H, index: u64) -> Option<Function<'a, H>> {
        let address = self.configuration.start + index * PAGE;
        self.configuration.contains(address).then_some(Function { bus, address })
    }

    /// Takes a function of the root bus for the monitor, and puts its BARs at the end of the 32-bit
    /// window, which Linux loses. Returns where the CPU finds the BAR of that `index`.
    pub fn claim(&mut self, hw: &impl Hardware, requester: u8, index: u8) -> Option<Span> {
        self.log_slot = Some(u64::from(requester) >> 3);
        let function = self.function(hw, requester.into()).filter(|function| function.exists())?;
        let window = self.windows.iter_mut().find(|window| window.is_32_bit_memory())?;
        let bars: Vec<_> = function.bars().filter(|_| !function.is_bridge()).collect();
        let top = window.bus_address + window.span.len();
        let (mut bottom, mut registers) = (top, None);
        for bar in bars {
            let len = bar.span.len();
            bottom = bottom.checked_sub(len)? & !(len.max(PAGE) - 1);
            function.place(bar, bottom);
            if bar.index == u64::from(index) {
                registers = Some(Span::new(
                    window.span.start + bottom.checked_sub(window.bus_address)?,
                    len,
                ));
            }
        }
        self.reserved = Span { start: bottom & !(GRANULE - 1), end: top };
        window.span.end =
            window.span.start + self.reserved.start.checked_sub(window.bus_address)?;
        const NO_INTERRUPT: u64 = 1 << 10;
        function.write(COMMAND, 2, DECODE_MEMORY | BUS_MASTER | NO_INTERRUPT);
        registers
    }

    /// `None` if the address is not in configuration space, or the access is too wide for it.
    pub fn access(
        &self,
        hw: &impl Hardware,
        access: DeviceAccess,
    ) -> Option<Result<u64, Violation>> {
        let place = self.configuration.offset_of(access.address.0).filter(|_| access.width <= 4)?;
        let (index, offset) = (place / PAGE, place % PAGE);
        let function = self.function(hw, index)?;
        let exists = function.exists();
        let bypasses = |checked: &Vec<u64>| function.is_virtio() && !checked.contains(&index);
        let hidden = self.log_slot == Some(index >> 3)
            || exists
                && (function.is_dangerous() || self.checked_virtio.as_ref().is_some_and(bypasses));
        let Some(value) = access.value else {
            return Some(Ok(match offset {
                _ if hidden || !exists => u64::MAX,
                EXTENDED.. => 0,
                _ => function.read(offset, access.width),
            }));
        };
        let end = if function.is_host_bridge() { HEADER_END } else { EXTENDED };
        let allowed = !hidden
            && offset < end
            && (!exists || self.write(&function, offset, access.width, value));
        let requester = (self.root_bus * FUNCTIONS_A_BUS + index) as u16;
        Some(if allowed {
            Ok(0)
        } else {
            Err(Violation::PciConfig { requester, offset: offset as u16 })
        })
    }

    fn write(
        &self,
        function: &Function<'_, impl Hardware>,
        offset: u64,
        width: u8,
        mut value: u64,
    ) -> bool {
        let covers = |register: u64| Span::new(offset, width.into()).offset_of(register);
        if function.is_bridge() && offset & !3 == PRIMARY_BUS {
            // Devices below a bridge take their stream ids from its secondary bus number.
            if let Some(shift) = covers(SECONDARY_BUS).map(|byte| 8 * byte)
                && (value >> shift) & 0xff <= self.root_bus
            {
                // Linux clears all three numbers before it assigns them.
                if width != 4 || value & 0xff_ffff != 0 {
                    return false;
                }
                value |= 0xff << shift;
            }
            function.write(offset, width, value);
            return true;
        }

        let command = function.read(COMMAND, 2);
        let decoding = command & DECODE_MEMORY != 0;
        if covers(COMMAND).is_some() {
            // A reset puts a bridge's secondary bus back to zero, perhaps with a device still running.
            let unnumbered =
                function.is_bridge() && function.read(SECONDARY_BUS, 1) <= self.root_bus;
            if unnumbered && value & BUS_MASTER != 0 {
                return false;
            }
            if !decoding && value & DECODE_MEMORY != 0 && function.claims(self.reserved) {
                return false;
            }
        } else if decoding && (BARS..DECODERS_END).contains(&offset) {
            // Tried with decoding off, so that the overlap never exists.
            let before = function.read(offset, width);
            function.write(COMMAND, 2, command & !DECODE_MEMORY);
            function.write(offset, width, value);
            let overlaps = function.claims(self.reserved);
            if overlaps {
                function.write(offset, width, before);
            }
            function.write(COMMAND, 2, command);
            return !overlaps;
        }
        function.write(offset, width, value);
        true
    }
}

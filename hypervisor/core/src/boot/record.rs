//! The recording build, which makes disk drivers and protects nothing.
//!
//! Linux keeps the log controller, but each access to its registers stops here and is reported on
//! the console. The recorder at the other end may read Linux's memory before it lets the access
//! complete. All knowledge of controllers is at that end: `hk_drivers::record` has the dialogue.

use alloc::vec::Vec;

use hk_abi::locked::{Bus as LogBus, Locked, flags};
use hk_board::{Board, Device, Reason, Span, Uart, Window, subtract};
use hk_template::Template;

use super::{BootError, Plan};
use crate::PAGE;
use crate::exit::DeviceAccess;
use crate::hardware::Hardware;

/// The size of Linux's mapping is unknown here, and no class has more registers than this.
const PCI_REGISTER_BYTES: u64 = 0x4000;

enum Registers {
    Fixed(Span),
    /// Linux chooses their place, and writes it to the BAR at this address.
    Pci {
        bar: u64,
        windows: Vec<Window>,
    },
}

pub struct Recorder {
    registers: Registers,
    console: Uart,
    memory: Vec<Span>,
}

impl Plan<'_> {
    /// Changes the plan so that Linux gets the log controller, and starts with no log.
    pub(super) fn start_recorder(&mut self, hw: &impl Hardware) -> Result<Recorder, BootError> {
        hw.print(format_args!("this is the recording build: it keeps no log and protects nothing"));
        let locked = self.table.locked;
        let template = Template::parse(self.image.verified(&self.table.template, "disk driver")?);
        let bar = template.map_err(|_| BootError::Template)?.bar();
        let found = Registers::find(&self.board, &locked, bar).zip(self.board.console);
        let (registers, console) = found.ok_or(BootError::NoController(locked.controller))?;

        // No controller has this address, so the monitor claims none.
        let flags = locked.flags & !flags::REQUIRE_LOG;
        self.table.locked =
            Locked { bus: LogBus::Platform as u8, controller: u64::MAX, flags, ..locked };
        // Stage 2 leaves out a withheld device, and this one has no node for Linux to lose.
        self.board.devices.push(Device {
            path: "/recorded".into(),
            compatible: "".into(),
            registers: registers.trapped(),
            streams: Vec::new(),
            withheld: Some(Reason::Iommu),
        });
        let memory = subtract(self.linux_ram(), &self.board.reserved);
        Ok(Recorder { registers, console, memory })
    }
}

impl Registers {
    fn find(board: &Board, locked: &Locked, bar: u8) -> Option<Self> {
        if locked.bus == LogBus::Pci as u8 {
            let host = board.pci.as_ref()?;
            let bar =
                host.configuration.start + locked.controller * PAGE + 0x10 + 4 * u64::from(bar);
            return Some(Self::Pci { bar, windows: host.windows.clone() });
        }
        let mut spans = board.devices.iter().filter_map(|device| device.registers.first());
        spans.find(|span| span.start == locked.controller).copied().map(Self::Fixed)
    }

    fn trapped(&self) -> Vec<Span> {
        match self {
            Self::Fixed(span) => alloc::vec![*span],
            Self::Pci { windows, .. } => windows.iter().map(|window| window.span).collect(),
        }
    }
}

impl Recorder {
    /// What a load returns, or `None` if the address is not trapped for the recorder.
    pub fn access(&self, hw: &impl Hardware, access: DeviceAccess) -> Option<u64> {
        let DeviceAccess { address, width, value } = access;
        let offset = match &self.registers {
            Registers::Fixed(span) if span.pages().contains(address.0) => span.offset_of(address.0),
            Registers::Fixed(_) => return None,
            Registers::Pci { bar, windows } => {
                let on_bus =
                    |window: &Window| Some(window.bus_address + window.span.offset_of(address.0)?);
                let address = windows.iter().find_map(on_bus)?;
                Span::new(hw.load(*bar, 4) & !0xf, PCI_REGISTER_BYTES).offset_of(address)
            }
        };
        let verb = if value.is_some() { "write" } else { "read" };
        let mut word = value.unwrap_or_else(|| hw.load(address.0, width));
        if let Some(offset) = offset {
            hw.print(format_args!("@{verb} {offset:#x} {width} {word:#x}"));
            word = self.obey(hw);
        }
        if value.is_some() {
            hw.store(address.0, width, word);
        }
        Some(word)
    }

    /// Serves the recorder until it gives the value with which to go on.
    fn obey(&self, hw: &impl Hardware) -> u64 {
        loop {
            let mut buffer = [0; 32];
            let line = self.read_line(hw, &mut buffer);
            let order = line.split_once(" 0x");
            match order.and_then(|(verb, hex)| Some((verb, u64::from_str_radix(hex, 16).ok()?))) {
                Some(("go", value)) => return value,
                Some(("peek", address))
                    if address.is_multiple_of(4)
                        && self.memory.iter().any(|ram| ram.contains(address)) =>
                {
                    // Linux may have written it uncached, and the controller past the caches.
                    hw.synchronise(Span::new(address, 4));
                    hw.print(format_args!("@word {:#x}", hw.load(address, 4)));
                }
                _ => hw.print(format_args!("@refused {line}")),
            }
        }
    }

    fn read_line<'a>(&self, hw: &impl Hardware, buffer: &'a mut [u8]) -> &'a str {
        let bytes =
            core::iter::repeat_with(|| self.read_byte(hw)).take_while(|&byte| byte != b'\n');
        let len = buffer.iter_mut().zip(bytes).map(|(slot, byte)| *slot = byte).count();
        str::from_utf8(buffer[..len].trim_ascii()).unwrap_or_default()
    }

    fn read_byte(&self, hw: &impl Hardware) -> u8 {
        const PL011_FLAGS: u64 = 0x18;
        const PL011_EMPTY: u64 = 1 << 4;
        const NS16550_STATUS: u64 = 5;
        const NS16550_READY: u64 = 1;
        loop {
            match self.console {
                Uart::Pl011 { base } if hw.load(base + PL011_FLAGS, 4) & PL011_EMPTY == 0 => {
                    return hw.load(base, 4) as u8;
                }
                Uart::Ns16550 { base, shift, width }
                    if hw.load(base + (NS16550_STATUS << shift), width) & NS16550_READY != 0 =>
                {
                    return hw.load(base, width) as u8;
                }
                _ => core::hint::spin_loop(),
            }
        }
    }
}

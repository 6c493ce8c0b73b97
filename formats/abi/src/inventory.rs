//! The addresses that a server's firmware gives only in AML, which the monitor does not read.
//!
//! `hkctl doctor` asks Linux for them, and the settings lock them into the boot image.

use core::fmt;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// The most entries in each of the settings' two lists.
pub const MAX_RANGES: usize = 256;

/// A PCI host's window, or a device's registers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Range {
    /// The PCI segment and buses of a window's host. Registers have no buses.
    pub segment: u16,
    pub first_bus: u16,
    pub bus_count: u16,
    /// For registers whose device does DMA, its path in ACPI's namespace, padded with zeros.
    pub bus_master: [u8; 66],
    pub start: u64,
    /// The length, which is zero for a host that has no window.
    pub len: u64,
    /// Where a window starts, as the bus's devices see it.
    pub bus_address: u64,
}

impl Range {
    /// Reads `SEGMENT:BUS-BUS`, and then `ADDRESS-ADDRESS` with or without `@BUS_ADDRESS`.
    pub fn parse_window(text: &str) -> Option<Self> {
        let (buses, window) = first_word(text);
        let (segment, buses) = buses.split_once(':')?;
        let (first_bus, bus_count) =
            inclusive(buses).filter(|(first, count)| first + count <= 256)?;
        let (window, on_bus) = window.split_once('@').map_or((window, None), |(a, b)| (a, Some(b)));
        let (start, len) = if window.is_empty() { (0, 0) } else { inclusive(window)? };
        let bus_address = on_bus.map_or(Some(start), |text| number(text).filter(|_| len > 0))?;
        Some(Self {
            segment: number(segment)?.try_into().ok()?,
            first_bus: first_bus as u16,
            bus_count: bus_count as u16,
            start,
            len,
            bus_address,
            ..Self::new_zeroed()
        })
    }

    /// Reads `ADDRESS-ADDRESS`, and then a bus master's path.
    pub fn parse_registers(text: &str) -> Option<Self> {
        let (registers, path) = first_word(text);
        let (start, len) = inclusive(registers)?;
        let mut range = Self { start, len, ..Self::new_zeroed() };
        let mut room = range.bus_master.iter_mut();
        let parts = path.strip_prefix('\\').unwrap_or(path).split('.');
        for (index, part) in parts.filter(|_| !path.is_empty()).enumerate() {
            let is_name = part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !is_name || !(1..=4).contains(&part.len()) {
                return None;
            }
            let padded = part.bytes().chain([b'_'; 3]).take(4);
            for byte in (index > 0).then_some(b'.').into_iter().chain(padded) {
                *room.next()? = byte.to_ascii_uppercase();
            }
        }
        Some(range)
    }

    pub fn is_window(&self) -> bool {
        self.bus_count > 0
    }

    /// The device's path, if it does DMA. It has no backslash, and each part has four characters:
    /// `_SB_.USB0`.
    pub fn bus_master(&self) -> Option<&str> {
        let path = self.bus_master.split(|&byte| byte == 0).next()?;
        str::from_utf8(path).ok().filter(|path| !path.is_empty())
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    (word, rest.trim())
}

/// Numbers are hexadecimal with or without `0x`, as in `/proc/iomem`.
fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16).ok()
}

/// The start and the length of `FIRST-LAST`.
fn inclusive(text: &str) -> Option<(u64, u64)> {
    let (first, last) = text.split_once('-')?;
    let (first, end) = (number(first)?, number(last)?.checked_add(1)?);
    (first < end).then(|| (first, end - first))
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_window() {
            let last_bus = self.first_bus + (self.bus_count - 1);
            write!(f, "{:04x}:{:02x}-{last_bus:02x}", self.segment, self.first_bus)?;
        }
        if self.len > 0 {
            let space = if self.is_window() { " " } else { "" };
            write!(f, "{space}{:#x}-{:#x}", self.start, self.start + (self.len - 1))?;
        }
        if self.is_window() && self.bus_address != self.start {
            write!(f, "@{:#x}", self.bus_address)?;
        }
        self.bus_master().map_or(Ok(()), |path| write!(f, " {path}"))
    }
}

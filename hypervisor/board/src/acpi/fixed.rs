//! The small static tables: FADT, SPCR and GTDT, and the registers that PCCT and HEST name.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use hk_platform::PAGE;
use hk_platform::setup::{Console, UartKind};

use super::Error;
use super::madt::private_interrupt;
use super::table::{Entry, Gas, HEADER_BYTES, Table, layouts, put};
use crate::{Device, Dma, Reason, Span};

layouts! {
    struct Spcr {
        interface_type: u8,
        reserved: [u8; 3],
        base_address: Gas,
    }

    /// Where the GTDT lists its blocks of timers and its watchdogs.
    struct PlatformTimers {
        count: u32,
        offset: u32,
    }

    struct TimerBlock {
        head: [u8; 4],
        control_base: u64,
        count: u32,
        offset: u32,
    }

    struct TimerFrame {
        number: [u8; 4],
        base: u64,
        rest: [u8; 28],
    }

    struct Watchdog {
        head: [u8; 4],
        refresh_frame: u64,
        control_frame: u64,
    }
}

const FADT_ARM_BOOT_ARCH: usize = 129;
const PSCI_COMPLIANT: u16 = 1 << 0;
const PSCI_USE_HVC: u16 = 1 << 1;

const GTDT_EL2_TIMER: usize = 72;
const GTDT_PLATFORM_TIMERS: usize = 88;
const TIMER_BLOCK: u8 = 0;
const WATCHDOG: u8 = 1;

pub fn psci_by_smc(fadt: Table<'_>) -> Result<bool, Error> {
    Ok(fadt.at::<u16>(FADT_ARM_BOOT_ARCH)? & (PSCI_COMPLIANT | PSCI_USE_HVC) == PSCI_COMPLIANT)
}

pub fn el2_timer(gtdt: Table<'_>) -> Result<Option<u32>, Error> {
    gtdt.at(GTDT_EL2_TIMER).map(private_interrupt)
}

pub fn console(spcr: Table<'_>) -> Result<Option<Console>, Error> {
    let Spcr { interface_type, base_address, .. } = spcr.at(HEADER_BYTES)?;
    // The numbers are those of the DBG2 table's serial ports.
    let (kind, width) = match interface_type {
        0x03 | 0x0d | 0x0e => (UartKind::Pl011, 4),
        0x10 => (UartKind::Ns16550, 4),
        0x00 | 0x01 | 0x12 if base_address.access_size == 3 => (UartKind::Ns16550, 4),
        0x00 | 0x01 | 0x12 if base_address.access_size < 2 => (UartKind::Ns16550, 1),
        _ => return Ok(None),
    };
    let console =
        |span: Span| Console { base: span.start, kind: kind as u32, stride: width, width };
    Ok(base_address.span().map(console))
}

/// The devices that only static tables name.
pub fn devices(
    gtdt: Table<'_>,
    pcct: Option<Table<'_>>,
    hest: Option<Table<'_>>,
    console: Option<Console>,
) -> Result<Vec<Device>, Error> {
    let mut devices = Vec::new();
    let mut add = |name: String, model: &str, registers: Vec<Span>, hazard| {
        let model = model.into();
        devices.push(Device {
            name,
            model,
            parent: None,
            registers,
            dma: Dma::Never,
            hazard,
            ..Device::default()
        });
    };
    let page = |base| Span::new(base, PAGE);
    if let Some(console) = console {
        add("SPCR".into(), "console", vec![console.registers()], None);
    }
    for (index, timer) in platform_timers(gtdt)?.into_iter().enumerate() {
        let name = format!("GTDT[{index}]");
        if timer.bytes[0] == WATCHDOG {
            let Watchdog { refresh_frame, control_frame, .. } = timer.at(0)?;
            let frames = vec![page(control_frame), page(refresh_frame)];
            add(name, "watchdog", frames, Some(Reason::Watchdog));
        } else if timer.bytes[0] == TIMER_BLOCK {
            let block: TimerBlock = timer.at(0)?;
            let frames: Vec<TimerFrame> = timer.array(block.offset, block.count)?;
            let bases = frames.iter().map(|frame| frame.base).chain([block.control_base]);
            add(name, "timer", bases.map(page).collect(), None);
        }
    }
    if let Some(pcct) = pcct {
        add("PCCT".into(), "mailboxes", mailboxes(pcct)?, None);
    }
    if let Some(hest) = hest {
        add("HEST".into(), "error reports", error_registers(hest)?, None);
    }
    Ok(devices)
}

fn platform_timers(gtdt: Table<'_>) -> Result<Vec<Entry<'_>>, Error> {
    let PlatformTimers { count, offset } = gtdt.at(GTDT_PLATFORM_TIMERS)?;
    if count > 0 && (offset as usize) < GTDT_PLATFORM_TIMERS + size_of::<PlatformTimers>() {
        return Err(gtdt.damaged("its timers lie in its header"));
    }
    gtdt.entries(offset as usize, count, |timer| timer.at::<u16>(1).map(usize::from))
}

/// The GTDT for Linux, without the watchdogs.
pub fn gtdt_for_linux(gtdt: Table<'_>) -> Result<Vec<u8>, Error> {
    let mut timers = platform_timers(gtdt)?;
    let offset = timers.first().map_or(gtdt.0.len(), |first| first.offset);
    timers.retain(|timer| timer.bytes[0] != WATCHDOG);
    let mut table = gtdt.0[..offset].to_vec();
    table.extend(timers.iter().flat_map(|timer| timer.bytes));
    let offset = if timers.is_empty() { 0 } else { offset as u32 };
    put(&mut table, GTDT_PLATFORM_TIMERS, PlatformTimers { count: timers.len() as u32, offset });
    Ok(table)
}

/// The shared memory and the doorbells by which Linux asks the firmware for CPU frequencies.
fn mailboxes(pcct: Table<'_>) -> Result<Vec<Span>, Error> {
    const FIRST_SUBSPACE: usize = 48;
    let mut spans = Vec::new();
    let length = |subspace: Entry<'_>| subspace.at::<u8>(1).map(usize::from);
    for subspace in pcct.entries(FIRST_SUBSPACE, u32::MAX, length)? {
        let (len, registers): (u64, &[usize]) = match subspace.bytes[0] {
            0 | 1 => (subspace.at(16)?, &[24]),
            2 => (subspace.at(16)?, &[24, 62]),
            3 | 4 => (subspace.at::<u32>(16)?.into(), &[20, 60, 96, 116, 144]),
            _ => continue,
        };
        spans.push(Span::new(subspace.at(8)?, len));
        for &offset in registers {
            spans.extend(subspace.at::<Gas>(offset)?.span());
        }
    }
    Ok(spans)
}

/// The registers by which Linux finds and acknowledges the firmware's reports of hardware errors.
fn error_registers(hest: Table<'_>) -> Result<Vec<Span>, Error> {
    const GHES: u16 = 9;
    const GHES_V2: u16 = 10;
    const STATUS_ADDRESS: usize = 20;
    const READ_ACK: usize = 64;
    // A source's type gives its length. The types that are left out exist only on x86.
    let length = |source: Entry<'_>| match source.at::<u16>(0)? {
        6 => Ok(48),
        7 => Ok(44),
        8 => Ok(56),
        GHES => Ok(64),
        GHES_V2 => Ok(92),
        _ => Ok(source.bytes.len()),
    };
    let mut spans = Vec::new();
    for source in hest.entries(HEADER_BYTES + 4, hest.at(HEADER_BYTES)?, length)? {
        let registers: &[usize] = match source.at(0)? {
            GHES => &[STATUS_ADDRESS],
            GHES_V2 => &[STATUS_ADDRESS, READ_ACK],
            _ => &[],
        };
        for &offset in registers {
            spans.extend(source.at::<Gas>(offset)?.span());
        }
    }
    Ok(spans)
}

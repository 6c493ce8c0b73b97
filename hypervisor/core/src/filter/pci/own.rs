//! Filters a function that belongs to Linux. It may do anything that does not affect the log
//! controller.

use alloc::vec::Vec;

use hk_platform::Span;
use hk_platform::pci::*;
use hk_platform::register::{Readable, Writeable};
use hk_platform::setup::{PciHost, SharedBridge};

use crate::filter::Access;

/// A PCI host, with its list of shared bridges read.
pub struct Host {
    pub host: PciHost,
    pub shared: Vec<SharedBridge>,
}

/// The extended capabilities that Linux gets, and the length of each. The others can make new
/// requesters, move or resize BARs, let a device translate its own addresses, or undo ACS.
const HARMLESS: [(u64, u64); 13] = [
    (0x01, 0x48), // Advanced Error Reporting
    (0x03, 0x0c), // Device Serial Number
    (0x04, 0x10), // Power Budgeting
    (0x0e, 0x08), // Alternative Routing-ID Interpretation
    (0x18, 0x08), // Latency Tolerance Reporting
    (0x19, 0x4c), // Secondary PCI Express
    (0x1d, 0x44), // Downstream Port Containment
    (0x1e, 0x10), // L1 PM Substates
    (0x1f, 0x0c), // Precision Time Measurement
    (0x25, 0x0c), // Data Link Feature
    (0x26, 0x40), // Physical Layer 16.0 GT/s
    (0x27, 0x48), // Lane Margining at the Receiver
    (0x2a, 0x40), // Physical Layer 32.0 GT/s
];

/// ACS, ATS, SR-IOV, MR-IOV, Multicast, Page Request, Resizable BAR and PASID. Linux never sees
/// them, so a write to one is no accident.
const DANGEROUS: [u64; 8] = [0x0d, 0x0f, 0x10, 0x11, 0x12, 0x13, 0x15, 0x1b];

/// The extended capability that starts nearest before the access, its header, and whether the
/// access is within a harmless one.
fn extended(function: Function<'_>, access: Access) -> Option<(u64, u64, bool)> {
    let earlier = function.extended_capabilities().filter(|&(at, _)| at <= access.bytes.start);
    let (at, header) = earlier.max()?;
    let has_it = |&(id, len): &(u64, u64)| {
        id == EXTENDED_CAPABILITY::ID.read(header) && Span::new(at, len).covers(access.bytes)
    };
    Some((at, header, HARMLESS.iter().any(has_it)))
}

pub fn read(function: Function<'_>, access: Access) -> u64 {
    if access.bytes.start < EXTENDED_START {
        return access.pass(*function);
    }
    match extended(function, access) {
        Some((.., true)) => access.pass(*function),
        // It reads as the null capability, so that the list goes on past it.
        Some((at, header, false)) => {
            let null = EXTENDED_CAPABILITY::NEXT.val(EXTENDED_CAPABILITY::NEXT.read(header));
            access.showing(0, EXTENDED_CAPABILITY.after(at), null.value)
        }
        None => u64::MAX,
    }
}

/// Emulates a store. Returns false if it is a violation.
pub fn write(host: &Host, requester: u64, function: Function<'_>, access: Access) -> bool {
    let offset = access.bytes.start;
    let command = function.at(COMMAND).get();
    let is_decoding = COMMAND::MEMORY_SPACE.is_set(command);
    let reserved = &host.host.reserved;
    let is_allowed = if offset >= HEADER_END && function.is_host_bridge() {
        // A host bridge's own registers can move memory and configuration space.
        false
    } else if offset >= EXTENDED_START {
        let Some((at, header, is_harmless)) = extended(function, access) else { return true };
        // Some honest drivers write to vendor registers in extended space.
        let is_dangerous =
            DANGEROUS.contains(&EXTENDED_CAPABILITY::ID.read(header)) && offset < at + 0x40;
        if !is_harmless && !is_dangerous {
            return true;
        }
        is_harmless
    } else if function.is_bridge() && access.is_to(BUS_NUMBERS) {
        return renumber(host, requester, function, access);
    } else if access.bytes.overlaps(COMMAND.bytes()) {
        let wanted = access.stored(COMMAND, command);
        let starts_decoding = !is_decoding && COMMAND::MEMORY_SPACE.is_set(wanted);
        let forwards = function.is_bridge() && COMMAND::BUS_MASTER.is_set(wanted);
        !(starts_decoding && function.claims(reserved))
            && (!forwards || prepare_to_forward(host, requester, function))
    } else if is_decoding && moves_decoder(function, access) {
        // The write is tried with decoding off, so that an overlap never takes effect.
        let undo =
            Access { value: Some(Access { value: None, ..access }.pass(*function)), ..access };
        function.at(COMMAND).set(COMMAND::MEMORY_SPACE::CLEAR.modify(command));
        access.pass(*function);
        let overlaps = function.claims(reserved);
        if overlaps {
            undo.pass(*function);
        }
        function.at(COMMAND).set(command);
        return !overlaps;
    } else {
        true
    };
    is_allowed.then(|| access.pass(*function)).is_some()
}

/// Whether a store changes a BAR or a window. Only such a store is tried with decoding off: that
/// disturbs the devices below a bridge, and Linux writes to a bridge's other registers at every
/// scan.
fn moves_decoder(function: Function<'_>, access: Access) -> bool {
    let bars = Span {
        start: BAR.offset,
        end: if function.is_bridge() { BUS_NUMBERS.offset } else { BAR.nth(6).offset },
    };
    let windows = Span { start: MEMORY_WINDOW.offset, end: IO_WINDOW_UPPER.offset };
    [bars, windows, function.rom().bytes()].iter().any(|decoder| decoder.covers(access.bytes))
        && access.value != Some(Access { value: None, ..access }.pass(*function))
}

/// Restores a bridge's ACS, and returns whether its bus numbers let it become a bus master. A reset
/// clears all three, perhaps with a device still running below the bridge.
fn prepare_to_forward(host: &Host, requester: u64, bridge: Function<'_>) -> bool {
    if host.host.is_translated != 0 && host.host.hidden.iter().any(|hidden| !hidden.is_empty()) {
        bridge.isolate();
    }
    bridge.at(BUS_NUMBERS).read(BUS_NUMBERS::SECONDARY) > RID::BUS.read(requester)
}

/// Emulates a store to a bridge's bus numbers, from which the devices below it take their stream
/// ids. Returns false if it is a violation.
fn renumber(host: &Host, requester: u64, bridge: Function<'_>, access: Access) -> bool {
    use BUS_NUMBERS::{PRIMARY, SECONDARY, SUBORDINATE};

    let mut numbers = access.stored(BUS_NUMBERS, bridge.at(BUS_NUMBERS).get());
    let last = host.host.last_bus();
    // Linux clears all three before it assigns them. Zero could be the log controller's bus.
    if (PRIMARY::CLEAR + SECONDARY::CLEAR + SUBORDINATE::CLEAR).matches_all(numbers) {
        numbers = SECONDARY.val(last).modify(numbers);
    }
    let first = SECONDARY.read(numbers);
    let below = requesters(first, SUBORDINATE.read(numbers).max(first));
    let shared =
        host.shared.iter().map(|bridge| requesters(bridge.secondary_bus, bridge.secondary_bus));
    let is_allowed = first > RID::BUS.read(requester)
        && host.host.requesters.covers(below)
        && !shared.chain(host.host.hidden).any(|taken| taken.overlaps(below));
    is_allowed.then(|| bridge.at(BUS_NUMBERS).set(numbers)).is_some()
}

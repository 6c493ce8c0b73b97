//! PCI hosts: the inventory gives their buses and windows, the MCFG their ECAM, and the IORT their
//! streams.

use alloc::format;
use alloc::vec::Vec;
use core::cmp::Reverse;

use hk_abi::inventory::Range;
use hk_platform::PAGE;
use hk_platform::pci::requesters;

use super::Error;
use super::iort::Iort;
use super::table::{HEADER_BYTES, Table, layouts};
use crate::{PciHost, Span, Streams, Window};

layouts! {
    struct Allocation {
        /// The ECAM address of bus zero, even if the first bus is another.
        base_address: u64,
        segment: u16,
        first_bus: u8,
        last_bus: u8,
        reserved: u32,
    }
}

const FIRST_ALLOCATION: usize = HEADER_BYTES + 8;

/// Reads the listed hosts. One that the MCFG does not have is left out, as after its socket was
/// emptied.
pub fn read(inventory: &[Range], mcfg: Table<'_>, iort: &Iort<'_>) -> Result<Vec<PciHost>, Error> {
    let count = mcfg.0.len().saturating_sub(FIRST_ALLOCATION).div_ceil(size_of::<Allocation>());
    let allocations: Vec<Allocation> = mcfg.whole().array(FIRST_ALLOCATION as u32, count as u32)?;
    let mut windows: Vec<&Range> = inventory.iter().filter(|range| range.is_window()).collect();
    let buses = |range: &Range| (range.segment, range.first_bus, range.bus_count);
    // The log controller goes into a host's first low window, so that one should be the largest.
    windows.sort_unstable_by_key(|range| (buses(range), Reverse(range.len), range.start));
    let mut hosts: Vec<PciHost> = Vec::new();
    for windows in windows.chunk_by(|a, b| buses(a) == buses(b)) {
        let Some(host) = host(windows, &allocations, iort) else { continue };
        let shares = |other: &&PciHost| other.configuration.overlaps(host.configuration);
        if let Some(other) = hosts.iter().find(shares) {
            return Err(Error::SharedBuses(other.name.clone(), host.name));
        }
        hosts.push(host);
    }
    Ok(hosts)
}

fn host(windows: &[&Range], allocations: &[Allocation], iort: &Iort<'_>) -> Option<PciHost> {
    let Range { segment, first_bus, bus_count, .. } = *windows[0];
    let buses = Span::new(first_bus.into(), bus_count.into());
    let on_segment = allocations.iter().filter(|allocation| allocation.segment == segment);
    let (base, last) = on_segment.copied().find_map(|it| {
        let own = Span { start: it.first_bus.into(), end: u64::from(it.last_bus) + 1 };
        own.contains(buses.start).then(|| (it.base_address, own.end.min(buses.end) - 1))
    })?;

    // The host ends before the first bus whose streams do not follow on from the root bus's, so
    // that Linux cannot number a device out of the translation. QEMU maps only the buses in use.
    let streams_of = |bus| iort.requester_streams(segment, requesters(bus, bus));
    let root = streams_of(buses.start);
    let follows = |&bus: &u64| {
        let distance = requesters(bus, bus).start - requesters(buses.start, bus).start;
        let start = |streams: Streams| (streams.iommu, streams.ids.start);
        root.map(start)
            .is_none_or(|(iommu, id)| streams_of(bus).map(start) == Some((iommu, id + distance)))
    };
    let requesters = requesters(buses.start, (buses.start..=last).take_while(follows).last()?);

    let window = |range: &&Range| Window {
        is_low_memory: Span::new(range.bus_address, range.len).end <= 1 << 32,
        bus_address: range.bus_address,
        span: Span::new(range.start, range.len),
    };
    let ecam = base.checked_add(requesters.start * PAGE)?;
    Some(PciHost {
        name: format!("pci{segment:04x}:{first_bus:02x}"),
        segment,
        configuration: Span::new(ecam, requesters.len() * PAGE),
        requesters,
        windows: windows.iter().filter(|range| range.len > 0).map(window).collect(),
        streams: root
            .map(|root| Streams { ids: Span::new(root.ids.start, requesters.len()), ..root }),
    })
}

//! What each address space holds, by a walk of the tables that the hardware would use.

use hk_board::Span;

use crate::board::{
    DEVICE_SLOT, ECAM, Host, IMAGE, KERNEL, LOG_SLOT, PAGE, PCI_WINDOW, RAM, REDISTRIBUTORS, SMMU,
};

/// The pages of `span` that a space maps.
fn reachable(host: &Host, root: u64, span: Span) -> Vec<Span> {
    let pages = (span.start..span.end).step_by(PAGE as usize);
    let outputs = pages.filter_map(|page| host.translate(root, page));
    hk_board::subtract(outputs.map(|output| Span::new(output.address, PAGE)), &[])
}

/// The stage 2 of a function on the root bus, from the SMMU's stream table.
fn dma_space(host: &Host, slot: u64) -> u64 {
    let first_bus = host.load(host.load(SMMU.start + 0x80, 8), 8) & !0x3f;
    host.load(first_bus + (slot << 3) * 64 + 24, 8)
}

#[test]
fn linux_has_nothing_of_the_monitors_but_the_shared_pages() {
    let host = Host::boot(|_| {});
    let (layout, linux) = (host.layout, host.monitor.linux_space);
    let shared = hk_board::subtract([layout.pool, layout.handoff, layout.relay], &[]);
    assert_eq!(reachable(&host, linux, layout.memory), shared);
    assert!(!host.translate(linux, layout.handoff.start).unwrap().writable);
    let (log_controller, control_frame) =
        (Span::new(PCI_WINDOW.end - (1 << 20), 1 << 20), Span::new(REDISTRIBUTORS.start, 1 << 16));
    for span in [IMAGE, SMMU, ECAM, log_controller, control_frame] {
        assert_eq!(reachable(&host, linux, span), []);
    }
    assert!(host.is_mapped(KERNEL.start) && host.is_mapped(PCI_WINDOW.start));
}

#[test]
fn devices_reach_only_their_owners_memory() {
    let host = Host::boot(|_| {});
    let linux_ram = hk_board::subtract([RAM], &[IMAGE, host.layout.memory]);
    assert_eq!(reachable(&host, dma_space(&host, DEVICE_SLOT), RAM), linux_ram);
    assert_eq!(reachable(&host, dma_space(&host, LOG_SLOT), RAM), [host.layout.dma]);
}

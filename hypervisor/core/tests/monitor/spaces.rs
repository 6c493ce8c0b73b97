//! What each address space holds, by a walk of the tables that the hardware would use.

use hk_abi::image::IMAGE_SIZE_OFFSET;
use hk_board::Span;
use hk_core::boot::BootError;

use crate::board::{
    DEVICE_SLOT, ECAM, Host, IMAGE, KERNEL, LOG_SLOT, Machine, PAGE, PCI_WINDOW, RAM,
    REDISTRIBUTORS, SMMU,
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

/// Memory outlasts a reset, so the next boot must keep the same place from Linux.
#[test]
fn no_kernel_and_no_setting_moves_the_secrets() {
    let secrets = |host: Host| [host.layout.daemon_ram, host.layout.staging, host.layout.dma];
    let first = Host::boot(|_| {});
    let room = first.layout.linux_tree.start - KERNEL.start;
    let with_kernel_of = |bytes| {
        let machine = Machine::powered_on();
        machine.memory.borrow_mut().store(KERNEL.start + IMAGE_SIZE_OFFSET as u64, 8, bytes);
        Host::try_boot(machine, |_| {})
    };
    let place = secrets(first);
    assert_eq!(secrets(Host::boot(|locked| locked.lane_bytes *= 2)), place);
    assert_eq!(secrets(with_kernel_of(room).unwrap()), place);
    assert!(matches!(with_kernel_of(room + 1), Err(BootError::Misplaced("kernel"))));
}

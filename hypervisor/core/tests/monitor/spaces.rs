//! What each address space holds, by a walk of the tables that the hardware would use.

use hk_abi::image::IMAGE_SIZE_OFFSET;
use hk_loader::BootError;
use hk_platform::{Span, subtract};

use crate::board::*;

/// The pages of `span` that a space of so many bits maps.
pub fn reachable(host: &Host, (root, bits): (u64, u64), span: Span) -> Vec<Span> {
    let pages = (span.start..span.end).step_by(PAGE as usize);
    let outputs = pages.filter_map(|page| host.translate(root, bits, page));
    subtract(outputs.map(|output| Span::new(output.address, PAGE)), &[])
}

#[test]
fn linux_has_nothing_of_the_monitors_but_the_shared_pages() {
    let host = Host::boot(|_| {});
    let (layout, linux) = (host.layout, (host.setup.linux_space, host.setup.address_size.bits));
    assert_eq!(
        reachable(&host, linux, layout.memory),
        subtract([layout.pool, layout.handoff, layout.relay], &[])
    );
    let is_in_large_pages =
        |span: Span| [span.start, span.end].iter().all(|at| at.is_multiple_of(64 << 10));
    assert!([layout.pool, layout.handoff, layout.relay].into_iter().all(is_in_large_pages));
    assert!(!host.for_linux(layout.handoff.start).unwrap().writable);
    let log_controller = Span::new(PCI_WINDOW.end - (1 << 20), 1 << 20);
    let (control_frame, ecam) =
        (Span::new(REDISTRIBUTORS.start, 1 << 16), Span::new(ECAM.start, 4 << 20));
    for span in [SMMU, ITS, ecam, log_controller, control_frame] {
        assert_eq!(reachable(&host, linux, span), []);
    }
    assert!(host.is_mapped(KERNEL.start) && host.is_mapped(PCI_WINDOW.start));
}

#[test]
fn the_firmwares_own_memory_is_in_no_space() {
    let host = Host::boot(|_| {});
    let linux = (host.setup.linux_space, host.setup.address_size.bits);
    for space in [linux, host.dma_space(0, DEVICE_SLOT << 3), (host.setup.own_space, 48)] {
        assert_eq!(reachable(&host, space, FIRMWARE), []);
    }
    let for_a_driver = host.for_linux(FRAMEBUFFER.start).unwrap();
    assert!(for_a_driver.writable && !for_a_driver.executable);
}

#[test]
fn devices_reach_only_their_owners_memory() {
    let host = Host::boot(|_| {});
    let [linux, log] = [DEVICE_SLOT, LOG_SLOT].map(|slot| host.dma_space(0, slot << 3));
    assert_eq!(reachable(&host, linux, RAM), subtract([RAM], &[FIRMWARE, host.layout.memory]));
    assert_eq!(reachable(&host, log, RAM), [host.layout.dma]);
    let gic = Span { start: DISTRIBUTOR.start, end: ITS.end };
    assert_eq!(reachable(&host, linux, gic), [Span::new(ITS.start + 0x1_0000, PAGE)]);
    assert_eq!(reachable(&host, log, gic), []);
}

#[test]
fn the_monitor_can_run_only_its_own_code_and_the_loader_is_gone() {
    let host = Host::boot(|_| {});
    let pages = (RAM.start..RAM.end).step_by(PAGE as usize);
    let runs = |&page: &u64| {
        host.translate(host.setup.own_space, 48, page).is_some_and(|own| own.executable)
    };
    assert_eq!(Vec::from_iter(pages.filter(runs)), [host.layout.monitor.start]);
    assert!(host.is_mapped(IMAGE.start), "the loader's memory is Linux's");
}

/// Memory outlasts a reset, so the next boot must keep the same place from Linux.
#[test]
fn no_kernel_and_no_setting_moves_the_secrets() {
    let secrets = |host: Host| {
        let hk_platform::setup::Layout {
            daemon_ram,
            staging,
            outboxes,
            stacks,
            heap,
            setup,
            dma,
            ..
        } = host.layout;
        [daemon_ram, staging, outboxes, stacks, heap, setup, dma]
    };
    let first = Host::boot(|_| {});
    let room = first.layout.linux_tree.start - KERNEL.start;
    let with_kernel_of = |bytes| {
        let machine = Machine::powered_on(Design::default());
        machine.memory.borrow_mut().store(KERNEL.start + IMAGE_SIZE_OFFSET as u64, 8, bytes);
        Host::try_boot(machine, |_| {})
    };
    let place = secrets(first);
    assert_eq!(secrets(Host::boot(|locked| locked.lane_bytes *= 4)), place);
    assert_eq!(secrets(with_kernel_of(room).unwrap()), place);
    assert!(matches!(with_kernel_of(room + 1), Err(BootError::Misplaced("kernel"))));
}

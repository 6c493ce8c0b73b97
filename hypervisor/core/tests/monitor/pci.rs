//! The PCI configuration filter.

use hk_board::Span;
use proptest::prelude::*;
use proptest::sample::select;

use crate::board::{
    BAR_BYTES, BRIDGE_SLOT, DEVICE_SLOT, Host, LOG_SLOT, PAGE, PCI_WINDOW, configuration,
};

const COMMAND: u64 = 0x04;
const BAR: u64 = 0x10;
const BUS_NUMBERS: u64 = 0x18;
const DECODE_MEMORY: u64 = 2;
const LOG_BAR: Span = Span::new(PCI_WINDOW.end - BAR_BYTES, BAR_BYTES);

/// What a function answers to or forwards, read from its registers.
fn decoded(host: &Host, slot: u64) -> Vec<Span> {
    let register = |offset, width| host.load(configuration(slot) + offset, width);
    let window = |offset, upper_base: u64, upper_limit: u64| Span {
        start: upper_base << 32 | (register(offset, 2) & !0xf) << 16,
        end: (upper_limit << 32 | register(offset + 2, 2) << 16 | 0xf_ffff).saturating_add(1),
    };
    let mut spans = vec![Span::new(register(BAR, 4), BAR_BYTES)];
    if slot == BRIDGE_SLOT {
        spans.extend([window(0x20, 0, 0), window(0x24, register(0x28, 4), register(0x2c, 4))]);
    }
    spans.retain(|_| register(COMMAND, 2) & DECODE_MEMORY != 0);
    spans
}

fn write() -> impl Strategy<Value = (u64, u8, u64)> {
    let slot = select(&[LOG_SLOT, DEVICE_SLOT, BRIDGE_SLOT][..]);
    let offset = prop_oneof![Just(COMMAND), Just(BAR), BAR..0x30];
    let near_log = (0..3u64).prop_map(|below| LOG_BAR.start - (below << 20));
    let value =
        prop_oneof![0..8u64, near_log.clone(), near_log.prop_map(|at| at | at >> 16), any::<u64>()];
    (slot, offset, select(&[1u8, 2, 4, 4][..]), value).prop_map(|(slot, offset, width, value)| {
        (configuration(slot) + offset - offset % u64::from(width), width, value)
    })
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn no_writes_take_the_log_controllers_addresses_or_stream(writes in prop::collection::vec(write(), 200)) {
        let host = Host::boot(|_| {});
        host.access(configuration(BRIDGE_SLOT) + BUS_NUMBERS, 4, Some(0x01_01_00)).unwrap();
        let log_controller = || host.read(Span::new(configuration(LOG_SLOT), PAGE));
        let before = log_controller();
        for (address, width, value) in writes {
            host.access(address, width, Some(value)).unwrap();
            let mut others = [DEVICE_SLOT, BRIDGE_SLOT].into_iter().flat_map(|slot| decoded(&host, slot));
            prop_assert!(!others.any(|span| span.overlaps(LOG_BAR)));
            prop_assert_ne!(host.load(configuration(BRIDGE_SLOT) + BUS_NUMBERS + 1, 1), 0);
        }
        prop_assert!(before == log_controller());
    }
}

#[test]
fn linux_can_place_and_enable_its_own_device() {
    let host = Host::boot(|_| {});
    let device = configuration(DEVICE_SLOT);
    host.access(device + BAR, 4, Some(u32::MAX.into())).unwrap();
    assert_eq!(host.access(device + BAR, 4, None), Ok((1 << 32) - BAR_BYTES));
    host.access(device + BAR, 4, Some(PCI_WINDOW.start)).unwrap();
    host.access(device + COMMAND, 2, Some(DECODE_MEMORY)).unwrap();
    assert_eq!(decoded(&host, DEVICE_SLOT), [Span::new(PCI_WINDOW.start, BAR_BYTES)]);
    assert!(!host.events().contains(&"pci_config".into()));
}

#[test]
fn the_log_controller_and_its_sibling_functions_read_as_absent() {
    let host = Host::boot(|_| {});
    let sibling = configuration(LOG_SLOT) + PAGE;
    host.memory.borrow_mut().plug(sibling, 0x5678_1234, false, BAR_BYTES);
    assert_eq!(decoded(&host, LOG_SLOT), [LOG_BAR]);
    assert_eq!(host.access(configuration(DEVICE_SLOT), 2, None), Ok(0x1234));
    for function in [configuration(LOG_SLOT), sibling] {
        assert_eq!(host.access(function, 2, None), Ok(0xffff));
    }
}

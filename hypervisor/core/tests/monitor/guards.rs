//! Pages that Linux shares with a withheld device, or with bits that the monitor depends on.

use hk_abi::controller::Controller;
use hk_board::{Device, Dma, Reason, Span};
use hk_platform::setup::{CardClock, Guard};

use crate::board::*;

const BLOCK: u64 = 0x0300_0000;

fn passive(offset: u64, len: u64) -> Device {
    Device { registers: vec![Span::new(BLOCK + offset, len)], dma: Dma::Never, ..Device::default() }
}

fn watchdog(offset: u64) -> Device {
    Device { hazard: Some(Reason::Watchdog), ..passive(offset, 0x10) }
}

fn boot(devices: Vec<Device>) -> Host {
    let adjust = Box::new(move |board: &mut hk_board::Board| board.devices = devices.clone());
    Host::boot_design(Design { adjust, ..Design::default() }, |_| {})
}

#[test]
fn a_device_works_beside_a_withheld_one() {
    assert!(boot(vec![passive(0, 0x100), passive(0x100, 0x10)]).is_mapped(BLOCK));

    let host = boot(vec![passive(0, 0x100), watchdog(0x100)]);
    assert!(host.translate(host.setup.own_space, 48, BLOCK).is_some());
    for (offset, width) in [(0, 1), (0x10, 4), (0xf8, 8)] {
        host.access(BLOCK + offset, width, Some(0x5a)).unwrap();
        assert_eq!(host.load(BLOCK + offset, width), 0x5a);
        assert_eq!(host.access(BLOCK + offset, width, None).unwrap(), 0x5a);
    }
    for offset in [0x100, 0x800] {
        assert!(host.access(BLOCK + offset, 4, Some(1)).is_err());
        assert_eq!(host.load(BLOCK + offset, 4), 0);
    }
    assert_eq!(host.count("memory_access"), 2);
}

#[test]
fn a_withheld_device_inside_another_reads_as_zero() {
    let host = boot(vec![passive(0, 2 * PAGE), watchdog(0x44), passive(0x48, 4)]);
    host.memory.borrow_mut().store(BLOCK + 0x48, 4, 7);
    host.access(BLOCK + 0x48, 4, Some(1)).unwrap();
    assert_eq!((host.access(BLOCK + 0x48, 4, None).unwrap(), host.load(BLOCK + 0x48, 4)), (0, 7));
    assert!(host.access(BLOCK + 0x40, 8, Some(u64::MAX)).is_err(), "half of it is the watchdog's");
    assert!(host.is_mapped(BLOCK + PAGE));
}

#[test]
fn no_store_changes_a_held_bit() {
    let [partly, wholly] = [BLOCK + 0x20, BLOCK + 0x40];
    let bits = |held| Guard { span: Span::new(partly, 4), held, ..Guard::default() };
    let dma_guards = vec![bits(0x100), bits(0x200), Guard::read_only(Span::new(wholly, 8))];
    let host = boot(vec![Device { dma_guards, ..passive(0, PAGE) }]);
    host.memory.borrow_mut().store(partly, 4, 0x100);

    host.access(partly, 4, Some(0x1ff)).unwrap();
    assert_eq!((host.load(partly, 4), host.count("held_register")), (0x1ff, 0));
    host.access(partly, 4, Some(0x201)).unwrap();
    assert_eq!((host.load(partly, 4), host.count("held_register")), (0x101, 1));
    for (address, width) in [(partly + 1, 1), (partly, 2), (partly, 8), (wholly, 4), (wholly, 8)] {
        host.access(address, width, Some(0x0202)).unwrap();
    }
    assert_eq!((host.load(partly, 8), host.load(wholly, 8)), (0x101, 0));
    assert_eq!(host.count("held_register"), 6);
    host.access(wholly + 8, 4, Some(0x0202)).unwrap();
    assert_eq!(host.load(wholly + 8, 4), 0x0202);
}

#[test]
fn a_device_that_only_aml_names_reads_as_zero_and_is_logged_once() {
    let adjust = Box::new(|board: &mut hk_board::Board| board.probed.is_acpi = true);
    let host = Host::boot_design(Design { adjust, ..Design::default() }, |_| {});
    host.memory.borrow_mut().store(BLOCK, 4, 7);
    host.access(BLOCK, 4, Some(1)).unwrap();
    assert_eq!((host.access(BLOCK, 4, None).unwrap(), host.load(BLOCK, 4)), (0, 7));
    assert_eq!(host.count("unlisted_device"), 1);
    for device in 0..1000 {
        host.access(0x80_0000_0000 + (device << 16), 4, None).unwrap();
    }
    assert_eq!((host.count("unlisted_device"), host.count("storm")), (256, 0));
}

#[test]
fn a_masked_write_is_a_violation_only_if_it_would_change_a_held_bit() {
    let gate =
        Guard { span: Span::new(BLOCK, 4), held: 0x10 << 16, has_write_mask: 1, is_blank: 0 };
    let host = boot(vec![Device { dma_guards: vec![gate], ..passive(0, PAGE) }]);
    // The fake register keeps the last write whole, so its mask shows what a real one would change.
    for (write, passed, violations) in
        [(0x30_0020, 0x20_0020, 0), (0x20_0030, 0x20_0030, 0), (0x30_0030, 0x20_0030, 1)]
    {
        host.memory.borrow_mut().store(BLOCK, 4, 0);
        host.access(BLOCK, 4, Some(write)).unwrap();
        assert_eq!((host.load(BLOCK, 4), host.count("held_register")), (passed, violations));
    }
}

#[test]
fn a_driver_sets_its_cards_clock_in_the_clock_controller() {
    let (controller, register) = (BLOCK + 0x1_0000, BLOCK + 0x434);
    let written = |card_clock, driver_steps| {
        let adjust = Box::new(move |board: &mut hk_board::Board| {
            board.devices = vec![Device { card_clock, ..passive(0x1_0000, 0x1_0000) }];
        });
        let host =
            Host::boot_design(Design { adjust, driver_steps, ..Design::default() }, |locked| {
                *locked = locked.with_controller(Controller::Platform(controller));
            });
        let is_mapped = host.translate(host.setup.own_space, 48, register).is_some();
        (is_mapped, [register, controller + 0xfffc].map(|at| host.load(at, 4)))
    };
    let clock = Some(CardClock { register, values: [0xaa, 0xbb] });
    assert_eq!(written(clock, "put reg32 0xfffc = 0"), (true, [0xaa, 0]));
    assert_eq!(written(clock, "put reg32 0xfffc = 1"), (true, [0xbb, 0]));
    assert_eq!(written(None, "put reg32 0xfffc = 1"), (false, [0, 1]));
}

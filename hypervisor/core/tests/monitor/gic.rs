//! The GIC's filter.

use hk_abi::locked::DeadlineOwner;
use proptest::prelude::*;
use proptest::sample::select;

use crate::board::{
    DISTRIBUTOR, Design, Host, MAINTENANCE_INTERRUPT, REDISTRIBUTORS, TIMER_INTERRUPT,
};

const FRAME: u64 = 0x1_0000;
const PRIVATE: u64 = REDISTRIBUTORS.start + FRAME;
const OWN: u64 = 1 << TIMER_INTERRUPT | 1 << MAINTENANCE_INTERRUPT;

fn write(
    frames: &'static [u64],
    offset: impl Strategy<Value = u64>,
) -> impl Strategy<Value = (u64, u8, u64)> {
    let value = prop_oneof![Just(0), Just(u64::MAX), any::<u64>()];
    (select(frames), offset, select(&[1u8, 2, 4, 4, 8][..]), value).prop_map(
        |(frame, offset, width, value)| (frame + offset - offset % u64::from(width), width, value),
    )
}

proptest! {
    #![proptest_config(crate::seeded(8))]

    #[test]
    fn no_write_gives_a_redistributor_a_table_of_linux(
        owner in select(DeadlineOwner::ALL),
        writes in prop::collection::vec(write(&[REDISTRIBUTORS.start, PRIVATE + FRAME], 0..0x80u64), 500),
    ) {
        let design = Design { virtual_lpis: true, ..Design::default() };
        let host = Host::boot_design(design, |locked| locked.deadline_owner = owner as u8);
        host.changed.take();
        for (address, width, value) in writes {
            host.access(address, width, Some(value)).ok();
        }
        host.access(REDISTRIBUTORS.start, 4, Some(1)).unwrap();
        let [control, waker, properties, pending] = [0, 0x14, 0x70, 0x78].map(|offset| REDISTRIBUTORS.start + offset);
        let mut reached = host.changed.take().into_iter().filter(|span| span.overlaps(REDISTRIBUTORS));
        prop_assert!(reached.all(|span| [control, waker, properties, pending].contains(&span.start)));
        prop_assert_eq!(host.load(control, 4), 1);
        for register in [properties, pending] {
            prop_assert!(host.layout.gic_tables.contains(host.load(register, 8) & 0xffff_ffff_f000));
        }
        prop_assert!(host.events().contains(&"gic".into()));
    }

    /// The fake's registers keep what was last written, so a bit in one that clears is a hit.
    #[test]
    fn no_write_silences_the_monitors_timer(
        writes in prop::collection::vec(write(
            &[DISTRIBUTOR.start, REDISTRIBUTORS.start, PRIVATE],
            prop_oneof![(0..28u64).prop_map(|register| register * 0x80), 0x414..0x420u64, Just(0x14), Just(0xc04)],
        ), 1000),
    ) {
        let host = Host::boot(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
        let (group, clear_enable, clear_pending, set_active, modifier) = (0x80, 0x180, 0x280, 0x300, 0xd00);
        let state = || {
            let bits = [group, clear_enable, clear_pending, set_active, modifier].map(|at| host.load(PRIVATE + at, 4) & OWN);
            let priority = host.load(PRIVATE + 0x400 + u64::from(TIMER_INTERRUPT), 1);
            let trigger = host.load(PRIVATE + 0xc04, 4) >> (2 * (TIMER_INTERRUPT - 16)) & 3;
            (bits, priority, trigger, host.load(DISTRIBUTOR.start, 4), host.load(REDISTRIBUTORS.start + 0x14, 4))
        };
        let before = state();
        for (address, width, value) in writes {
            host.access(address, width, Some(value)).ok();
            prop_assert_eq!(state(), before, "{:#x}", address);
        }
    }
}

#[test]
fn linux_keeps_its_own_private_interrupts() {
    let host = Host::boot(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
    let clear_enable = PRIVATE + 0x180;
    host.access(clear_enable, 4, Some(u32::MAX.into())).unwrap();
    assert_eq!(host.load(clear_enable, 4), u64::from(u32::MAX) & !OWN);
}

/// Linux does this before each idle state that powers the CPU down.
#[test]
fn a_redistributor_only_seems_to_sleep() {
    const WAKER: u64 = REDISTRIBUTORS.start + 0x14;
    let host = Host::boot(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
    for (written, shown) in [(0b010, 0b110), (0b100, 0)] {
        host.access(WAKER, 4, Some(written)).unwrap();
        assert_eq!((host.access(WAKER, 4, None), host.load(WAKER, 4)), (Ok(shown), 0));
    }
    assert_eq!(host.count("gic"), 0);
}

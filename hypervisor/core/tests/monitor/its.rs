//! The filter of the ITS, and the LPIs' tables.

use proptest::prelude::*;
use proptest::sample::select;

use crate::board::its::*;
use crate::board::memory::{GITS_BASER, GITS_CBASER, GITS_CWRITER};
use crate::board::{FIRMWARE, ITS, PAGE, RAM, REDISTRIBUTORS};

#[test]
fn an_honest_driver_maps_and_enables_an_interrupt() {
    let driver = Driver::new(false);
    let host = &driver.host;
    let rest = [
        [MAPC, 0, VALID | 2 << 16 | 1, 0],
        [7 << 32 | MAPTI, 8200 << 32 | 3, 1, 0],
        [SYNC, 0, 2 << 16, 0],
    ];
    let got = driver.send(&[&[map_device(7, 1)], &rest[..]].concat());
    assert_eq!(got[1..], rest);
    assert!(
        got[0][..2] == map_device(7, 1)[..2]
            && host.layout.gic_tables.contains(got[0][2] & ADDRESS)
    );

    let real_byte = host.setup.gic.properties.start + 8;
    host.memory.borrow_mut().write(PROPERTIES + 8, &[0xa3]);
    assert_eq!(host.load(real_byte, 1), 0);
    driver.send(&[[7 << 32 | INV, 3, 0, 0]]);
    assert_eq!(host.load(real_byte, 1), 0xa3);
    assert!(!host.events().iter().any(|event| event == "gic" || event == "its_command"));
}

#[test]
fn an_itt_is_given_out_again_once_its_device_is_unmapped() {
    let driver = Driver::new(false);
    for device in 0..200 {
        let [mapped, _] =
            driver.send(&[map_device(device, 13), [device << 32 | MAPD, 0, 0, 0]])[..]
        else {
            panic!()
        };
        assert_eq!(mapped[2] & VALID, VALID, "device {device}");
    }
}

#[test]
fn no_register_takes_an_address_that_is_not_linuxs() {
    let driver = Driver::new(true);
    let host = &driver.host;
    let real = || {
        [GITS_BASER, GITS_BASER + 8, GITS_BASER + 16, GITS_CBASER]
            .map(|register| host.load(register, 8))
    };
    let before = real();
    let past_its_ram = host.layout.memory.start - PAGE;
    let attempts = [
        (GITS_BASER, VALID | host.layout.staging.start),
        (GITS_BASER + 8, VALID | RAM.start),
        (GITS_CBASER, VALID | host.layout.staging.start),
        (GITS_CBASER, VALID | past_its_ram | 1),
        (GITS_CWRITER, PAGE),
        (PROPBASER, host.layout.daemon_ram.start | 15),
        (PROPBASER, past_its_ram | 15),
        (PROPBASER + 8, FIRMWARE.start),
        (PROPBASER + 0x2_0000, VALID | RAM.start),
        (PROPBASER + 0x2_0008, RAM.start),
    ];
    for (count, (register, value)) in (1..).zip(attempts) {
        host.access(register, 8, Some(value)).unwrap();
        assert_ne!(host.access(register, 8, None), Ok(value));
        assert_eq!(host.count("gic"), count, "{register:#x}");
    }
    assert_eq!(real(), before);
    assert!(before.iter().all(|&register| register & VALID == 0
        || host.layout.gic_tables.contains(register & 0xffff_ffff_f000)));
    assert_eq!(
        host.access(ITS.start + 8, 8, None).unwrap() & 0b10,
        0,
        "Linux is not offered virtual LPIs"
    );
}

#[test]
fn a_command_that_names_protected_memory_is_a_violation() {
    let driver = Driver::new(true);
    let (staging, redistributor) = (driver.host.layout.staging.start, REDISTRIBUTORS.start);
    assert_eq!(driver.send(&[[MAPC, 0, VALID | redistributor, 0]]).len(), 1, "the control");
    let hostile = [
        [MAPD, 0, VALID | staging, 0],
        [MAPC, 0, VALID | staging, 0],
        [SYNC, 0, staging, 0],
        [MOVALL, 0, redistributor, staging],
        [VMAPP, 0, VALID | redistributor, staging],
    ];
    assert_eq!(driver.send(&hostile), [[0; 4]; 0]);
    assert_eq!(driver.host.count("its_command"), hostile.len());
}

fn any_command() -> impl Strategy<Value = [u64; 4]> {
    let opcode = prop_oneof![3 => Just(MAPD), 3 => Just(MAPTI), 4 => 0..0x10u64, 1 => 0..0x100u64];
    let device = prop_oneof![6 => 0..4u64, 1 => any::<u32>().prop_map(u64::from)];
    let second = (
        prop_oneof![4 => 8190..8200u64, 1 => 0..1u64 << 32],
        prop_oneof![4 => 0..20u64, 1 => 0..1u64 << 32],
    );
    let third = || {
        prop_oneof![
            select(&[VALID | ITT, VALID | REDISTRIBUTORS.start, REDISTRIBUTORS.start][..]),
            0..5u64,
            any::<u64>()
        ]
    };
    (opcode, device, second, third(), third()).prop_map(
        |(opcode, device, (lpi, event), third, fourth)| {
            [device << 32 | opcode, lpi << 32 | event, third, fourth]
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(16))]

    #[test]
    fn no_commands_make_the_its_reach_past_its_own_tables(batches in prop::collection::vec(prop::collection::vec(any_command(), 1..100), 8)) {
        let (driver, mut model) = (Driver::new(true), Model::default());
        let honest = vec![map_device(1, 3), [1 << 32 | MAPTI, 8192 << 32, 0, 0]];
        for batch in [honest].iter().chain(&batches) {
            driver.send(batch).into_iter().for_each(|command| model.run(&driver.host, command));
        }
        prop_assert!(model.mapped_events > 0);
    }
}

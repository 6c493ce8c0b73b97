//! The filter of the ITS, and the LPIs' tables.

use std::cell::Cell;

use hk_board::Span;
use proptest::prelude::*;
use proptest::sample::select;

use crate::board::memory::{GITS_BASER, GITS_CBASER, GITS_CREADR, GITS_CWRITER, ITT_ENTRY_BYTES};
use crate::board::{Design, FIRMWARE, Host, ITS, PAGE, RAM, REDISTRIBUTORS};

const VALID: u64 = 1 << 63;
const QUEUE: u64 = RAM.start;
const PROPERTIES: u64 = RAM.start + 0x1_0000;
const ITT: u64 = RAM.start + 0x2_0000;
const PROPBASER: u64 = REDISTRIBUTORS.start + 0x70;
const ADDRESS: u64 = 0xf_ffff_ffff_ff00;

const SYNC: u64 = 0x05;
const MAPD: u64 = 0x08;
const MAPC: u64 = 0x09;
const MAPTI: u64 = 0x0a;
const INV: u64 = 0x0c;
const MOVALL: u64 = 0x0e;
const VMAPP: u64 = 0x29;

/// Drives the ITS as Linux does.
struct Driver {
    host: Host,
    next: Cell<u64>,
}

impl Driver {
    fn new(virtual_lpis: bool) -> Self {
        let host = Host::boot_design(Design { virtual_lpis, ..Design::default() }, |_| {});
        for (register, value) in [
            (GITS_BASER, VALID | 1 << 56 | 7 << 48 | ITT),
            (GITS_BASER + 8, 0),
            (GITS_CBASER, VALID | QUEUE),
            (GITS_CWRITER, 0),
            (PROPBASER, PROPERTIES | 15),
        ] {
            host.access(register, 8, Some(value)).unwrap();
            assert_eq!(host.access(register, 8, None), Ok(value));
        }
        Self { host, next: Cell::new(0) }
    }

    /// Returns what the real ITS got.
    fn send(&self, commands: &[[u64; 4]]) -> Vec<[u64; 4]> {
        for command in commands {
            self.host
                .memory
                .borrow_mut()
                .write(QUEUE + self.next.get(), &command.map(u64::to_le_bytes).concat());
            self.next.update(|next| (next + 32) % PAGE);
        }
        self.host.access(GITS_CWRITER, 4, Some(self.next.get())).unwrap();
        assert!(
            (0..=commands.len())
                .any(|_| self.host.access(GITS_CREADR, 4, None) == Ok(self.next.get()))
        );
        std::mem::take(&mut self.host.memory.borrow_mut().its_commands)
    }
}

fn map_device(device: u64, size: u64) -> [u64; 4] {
    [device << 32 | MAPD, size, VALID | ITT, 0]
}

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

    /// It checks every id as an ITS would that checks nothing itself.
    #[test]
    fn no_commands_make_the_its_reach_past_its_own_tables(batches in prop::collection::vec(prop::collection::vec(any_command(), 1..100), 8)) {
        let driver = Driver::new(true);
        let host = &driver.host;
        let its = host.setup.gic.its.read(&crate::board::Cpu(host, 0))[0];
        let device_table = ((host.load(GITS_BASER, 8) & 0xff) + 1) * 0x1_0000;
        let is_redistributor = |word: u64| (0..3).any(|cpu| host.design.redistributor(cpu) == word & 0xf_ffff_ffff_0000);
        let mut itts = std::collections::BTreeMap::new();
        let mut mapped = 0;
        let mut batches = batches;
        batches.insert(0, vec![map_device(1, 3), [1 << 32 | MAPTI, 8192 << 32, 0, 0]]);
        for [first, second, third, fourth] in batches.iter().flat_map(|batch| driver.send(batch)) {
            let (opcode, device) = (first & 0xff, first >> 32);
            prop_assert!(opcode < 0x10 && 8 * device < device_table);
            match opcode {
                MAPD if third & VALID == 0 => drop(itts.remove(&device)),
                MAPD => {
                    let itt = Span::new(third & ADDRESS, ITT_ENTRY_BYTES << (second + 1));
                    itts.remove(&device);
                    prop_assert!(its.itts.covers(itt) && !itts.values().any(|other: &Span| other.overlaps(itt)));
                    itts.insert(device, itt);
                }
                MAPC => prop_assert!(third & 0xffff < 3 && (third & VALID == 0 || is_redistributor(third))),
                SYNC => prop_assert!(is_redistributor(third)),
                MOVALL => prop_assert!(is_redistributor(third) && is_redistributor(fourth)),
                0x0d => prop_assert!(third < 3),
                _ => prop_assert!((second & 0xffff_ffff) * ITT_ENTRY_BYTES < itts[&device].len() && third < 3),
            }
            if opcode == MAPTI {
                prop_assert!((8192..65536).contains(&(second >> 32)));
                mapped += 1;
            }
        }
        prop_assert!(mapped > 0);
    }
}

//! A hostile driver of the ITS, against the real monitor on the fake board of its own tests.
//!
//! Each 32 bytes are a command for Linux's queue, unless they start with [`ACCESS`]. Then they are a
//! store to a register of the ITS or of a redistributor: its place and width, and the value.

#[allow(dead_code, unused_imports)]
#[path = "../../../hypervisor/core/tests/monitor/board/mod.rs"]
mod board;

use zerocopy::IntoBytes;

use self::board::its::*;
use self::board::memory::{GITS_CBASER, GITS_CREADR, GITS_CWRITER};
use self::board::{ITS, PAGE, REDISTRIBUTORS};
use crate::Seeds;

/// No command has this opcode.
const ACCESS: u8 = 0xff;

pub fn check(bytes: &[u8]) {
    let (Driver { host, .. }, mut model, mut next) = (Driver::new(true), Model::default(), 0);
    host.changed.take();
    for step in bytes.as_chunks::<32>().0 {
        if let &[ACCESS, is_redistributor, is_wide, low, high, ..] = step {
            let base = if is_redistributor % 2 == 1 { REDISTRIBUTORS.start } else { ITS.start };
            let width = 4 << (is_wide % 2);
            let offset = u64::from(u16::from_le_bytes([low, high])) & !(u64::from(width) - 1);
            let [_, value, ..]: [u64; 4] = zerocopy::transmute!(*step);
            _ = host.access(base + offset, width, Some(value));
            _ = host.access(base + offset, width, None);
        } else {
            host.memory.borrow_mut().write(QUEUE + next, step);
            next = (next + 32) % PAGE;
            host.access(GITS_CWRITER, 4, Some(next)).unwrap();
        }
        host.access(GITS_CREADR, 4, None).unwrap();
        let commands = std::mem::take(&mut host.memory.borrow_mut().its_commands);
        commands.into_iter().for_each(|command| model.run(&host, command));
    }
    let writable = [host.layout.gic_tables, host.layout.staging, ITS, REDISTRIBUTORS];
    for span in host.changed.take().into_iter().filter(|span| !span.is_empty()) {
        assert!(writable.iter().any(|own| own.covers(span)), "{span:x?}");
    }
    assert!(host.layout.gic_tables.contains(host.load(GITS_CBASER, 8) & 0xffff_ffff_f000));
}

pub fn seeds() -> Seeds {
    let store = |is_redistributor: u64, offset: u64, value| {
        [u64::from(ACCESS) | is_redistributor << 8 | 1 << 16 | offset << 24, value, 0, 0]
    };
    let target = REDISTRIBUTORS.start;
    let steps = [
        map_device(7, 1),
        [MAPC, 0, VALID | target | 1, 0],
        [7 << 32 | MAPTI, 8200 << 32 | 3, 1, 0],
        [7 << 32 | INV, 3, 0, 0],
        [MOVALL, 0, target, target],
        [SYNC, 0, target, 0],
        store(1, PROPBASER - target, PROPERTIES | 15),
        store(0, GITS_CBASER - ITS.start, VALID | QUEUE),
        [7 << 32 | MAPD, 0, 0, 0],
    ];
    vec![steps.as_bytes().into()]
}

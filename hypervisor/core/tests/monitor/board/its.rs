//! Linux's driver of the ITS, and a model of an ITS that checks nothing itself.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::vec::Vec;

use hk_board::Span;

use super::memory::{GITS_BASER, GITS_CBASER, GITS_CREADR, GITS_CWRITER, ITT_ENTRY_BYTES};
use super::{CPUS, Cpu, Design, Host, PAGE, RAM, REDISTRIBUTORS};

pub const VALID: u64 = 1 << 63;
pub const QUEUE: u64 = RAM.start;
pub const PROPERTIES: u64 = RAM.start + 0x1_0000;
pub const ITT: u64 = RAM.start + 0x2_0000;
pub const PROPBASER: u64 = REDISTRIBUTORS.start + 0x70;
pub const ADDRESS: u64 = 0xf_ffff_ffff_ff00;

pub const SYNC: u64 = 0x05;
pub const MAPD: u64 = 0x08;
pub const MAPC: u64 = 0x09;
pub const MAPTI: u64 = 0x0a;
pub const INV: u64 = 0x0c;
pub const INVALL: u64 = 0x0d;
pub const MOVALL: u64 = 0x0e;
pub const VMAPP: u64 = 0x29;

/// Drives the ITS as Linux does.
pub struct Driver {
    pub host: Host,
    next: Cell<u64>,
}

impl Driver {
    pub fn new(virtual_lpis: bool) -> Self {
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
    pub fn send(&self, commands: &[[u64; 4]]) -> Vec<[u64; 4]> {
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

pub fn map_device(device: u64, size: u64) -> [u64; 4] {
    [device << 32 | MAPD, size, VALID | ITT, 0]
}

/// Follows the commands that reach the real ITS, which must name redistributors by address.
#[derive(Default)]
pub struct Model {
    /// Each device's interrupt translation table.
    itts: BTreeMap<u64, Span>,
    pub mapped_events: usize,
}

impl Model {
    /// Panics if the command would make the ITS reach past the monitor's tables.
    pub fn run(&mut self, host: &Host, [first, second, third, fourth]: [u64; 4]) {
        let device_table_bytes = ((host.load(GITS_BASER, 8) & 0xff) + 1) * 0x1_0000;
        let is_collection = |id: u64| id < CPUS as u64;
        let is_redistributor = |word: u64| {
            (0..CPUS).any(|cpu| host.design.redistributor(cpu) == word & 0xf_ffff_ffff_0000)
        };
        let (opcode, device) = (first & 0xff, first >> 32);
        assert!(opcode < 0x10 && 8 * device < device_table_bytes);
        match opcode {
            MAPD if third & VALID == 0 => _ = self.itts.remove(&device),
            MAPD => {
                let room = host.setup.gic.its.read(&Cpu(host, 0))[0].itts;
                let itt = Span::new(third & ADDRESS, ITT_ENTRY_BYTES << (second + 1));
                self.itts.remove(&device);
                assert!(room.covers(itt) && !self.itts.values().any(|other| other.overlaps(itt)));
                self.itts.insert(device, itt);
            }
            MAPC => {
                assert!(is_collection(third & 0xffff));
                assert!(third & VALID == 0 || is_redistributor(third));
            }
            SYNC => assert!(is_redistributor(third)),
            MOVALL => assert!(is_redistributor(third) && is_redistributor(fourth)),
            INVALL => assert!(is_collection(third)),
            _ => {
                let event = second & 0xffff_ffff;
                assert!(event * ITT_ENTRY_BYTES < self.itts[&device].len() && is_collection(third));
            }
        }
        if opcode == MAPTI {
            assert!((8192..65536).contains(&(second >> 32)));
            self.mapped_events += 1;
        }
    }
}

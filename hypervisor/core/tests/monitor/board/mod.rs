//! A fake board with the real monitor on it. The test plays Linux.

mod boot;
mod cpu;
mod daemon;
mod design;
pub mod its;
pub mod memory;
pub mod pci;
pub mod smmu_v2;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::ops::Deref;
use std::string::String;
use std::vec::Vec;

use hk_abi::Status;
use hk_abi::linux::{Call, Handoff};
use hk_abi::note::Note;
use hk_abi::seal::{Method, Origin, SealHeader, Seals};
use hk_board::Span;
use hk_core::hardware::{Exit, Ipa, Registers, Va};
use hk_core::{Dispatcher, Fault};
use hk_platform::setup::{Layout, Setup};

pub use self::cpu::Cpu;
use self::daemon::Daemon;
pub use self::design::*;
use self::memory::Memory;

pub const PAGE: u64 = hk_abi::PAGE_BYTES as u64;

pub const IMAGE: Span = Span::new(0x4020_0000, 2 << 20);
pub const KERNEL: Span = Span::new(0x4140_0000, 64);

pub const MONITOR_ENTRY: u64 = 0x47f0_0040;
pub const SPIN_TABLE_ENTRY: u64 = 0x47f0_0080;
pub const POOL_MAPPED_AT: u64 = 0xffff_8000_0000_0000;
pub const CPU_ON: u64 = 0xc400_0003;
pub const SYSTEM_OFF: u64 = 0x8400_0008;

pub const DESCRIBED_ABORT: u64 = 0x24 << 26 | 3 << 24 | 1 << 15;
pub const UNMAPPED: u64 = 0b111;
const HVC: u64 = 0x16 << 26 | 1 << 25;
const SMC: u64 = 0x17 << 26 | 1 << 25;

/// Of a requester on the first host.
pub fn configuration(requester: u64) -> u64 {
    ECAM.start + requester * PAGE
}

pub fn trap(syndrome: u64) -> Exit {
    Exit::Trap { syndrome, address: Ipa(0), virtual_address: Va(0) }
}

/// Which of Linux's mappings of the pool an access goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mapping {
    Registered,
    Alias,
}

#[derive(Clone, Copy, Debug)]
pub struct FirmwareCall {
    pub arguments: [u64; 8],
    /// How many bytes were durable then.
    pub durable: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Translation {
    pub address: u64,
    pub writable: bool,
    pub executable: bool,
}

#[derive(Default)]
pub struct Machine {
    pub design: Design,
    pub memory: RefCell<Memory>,
    /// What the monitor has written.
    pub changed: RefCell<Vec<Span>>,
    /// What it has cleaned from the caches.
    pub synchronised: RefCell<Vec<Span>>,
    /// The pool's pages that Linux has touched. An entry stays until it is invalidated.
    pub tlb: RefCell<BTreeSet<(u64, Mapping)>>,
    /// Linux's own tables: where each page that it has mapped lies.
    pub kernel_pages: RefCell<BTreeMap<u64, u64>>,
    pub now: Cell<u64>,
    /// How much further it moves at each reading.
    pub hurry_nanos: Cell<u64>,
    pub alarms: RefCell<Vec<u64>>,
    /// How far the counter moves while a CPU waits for an interrupt.
    pub wait_nanos: Cell<i64>,
    /// A wait lasts until the alarm instead.
    pub waits_for_alarm: Cell<bool>,
    pub holds_interrupts: Cell<bool>,
    pub powers_down: Cell<bool>,
    pub firmware_answer: Cell<u64>,
    pub console: RefCell<Vec<String>>,
    pub firmware: RefCell<Vec<FirmwareCall>>,
    pub daemon: RefCell<Daemon>,
}

impl Machine {
    pub fn read(&self, span: Span) -> Vec<u8> {
        self.memory.borrow().read(span)
    }

    pub fn load(&self, address: u64, width: u8) -> u64 {
        self.memory.borrow_mut().load(address, width)
    }

    /// Walks tables of so many bits as the hardware would.
    pub fn translate(&self, root: u64, bits: u64, input: u64) -> Option<Translation> {
        let shifts = &[39, 30, 21, 12][usize::from(bits < 44)..];
        let mut slot = root + 8 * (Some(input).filter(|input| input >> bits == 0)? >> shifts[0]);
        for &shift in shifts {
            let entry = self.load(slot, 8);
            let output = entry & 0xffff_ffff_f000;
            match (entry & 3, shift) {
                (3, 13..) => slot = output + 8 * (input >> (shift - 9) & 511),
                (1, 30 | 21) | (3, _) => {
                    let (writable, executable) = (entry & 1 << 7 != 0, entry & 1 << 54 == 0);
                    return Some(Translation {
                        address: output + input % (1 << shift),
                        writable,
                        executable,
                    });
                }
                _ => break,
            }
        }
        None
    }
}

pub struct Host {
    machine: Machine,
    pub monitor: Dispatcher,
    pub setup: Setup,
    pub layout: Layout,
}

impl Deref for Host {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Host {
    pub fn exit(&self, cpu: usize, exit: Exit, arguments: &[u64]) -> Result<Registers, Fault> {
        let mut linux = Registers::default();
        linux.x[..arguments.len()].copy_from_slice(arguments);
        self.monitor.handle(&Cpu(self, cpu), &mut linux, exit).map(|()| linux)
    }

    pub fn hvc(&self, cpu: usize, registers: &[u64]) -> Result<[u64; 2], Status> {
        let [status, first, second, ..] = self.exit(cpu, trap(HVC), registers).unwrap().x;
        match Status::from_code(status as i64).unwrap() {
            Status::Ok => Ok([first, second]),
            refusal => Err(refusal),
        }
    }

    pub fn call(&self, cpu: usize, call: Call, arguments: &[u64]) -> Result<[u64; 2], Status> {
        self.hvc(cpu, &[&[call as u64], arguments].concat())
    }

    pub fn smc(&self, cpu: usize, registers: &[u64]) -> i64 {
        self.exit(cpu, trap(SMC), registers).unwrap().x[0] as i64
    }

    /// Lets time pass up to this CPU's alarm.
    pub fn tick(&self, cpu: usize) {
        self.now.update(|now| now.max(self.alarms.borrow()[cpu]));
        self.exit(cpu, Exit::Interrupt, &[]).unwrap();
    }

    /// A load, or with a value a store, that stage 2 does not map.
    pub fn access(&self, address: u64, width: u8, value: Option<u64>) -> Result<u64, Fault> {
        assert!(!self.is_mapped(address), "{address:#x} would not trap");
        let details = u64::from(width.ilog2()) << 22 | u64::from(value.is_some()) << 6;
        let syndrome = DESCRIBED_ABORT | UNMAPPED | details;
        let exit = Exit::Trap { syndrome, address: Ipa(address), virtual_address: Va(0) };
        Ok(self.exit(0, exit, &[value.unwrap_or(0)])?.x[0])
    }

    pub fn for_linux(&self, address: u64) -> Option<Translation> {
        self.translate(self.setup.linux_space, self.setup.address_size.bits, address)
    }

    /// A stream's stage 2 and its width, by a walk of one SMMU's stream table.
    pub fn dma_space(&self, iommu: usize, stream: u64) -> (u64, u64) {
        let first_level = self.load(smmu(iommu) + 0x80, 8);
        let entry = (self.load(first_level + 8 * (stream >> 8), 8) & !0x3f) + 64 * (stream & 0xff);
        assert_eq!(self.load(entry, 8), 0b1101, "valid, with stage 2 alone");
        (self.load(entry + 24, 8), 64 - (self.load(entry + 16, 8) >> 32 & 63))
    }

    pub fn is_mapped(&self, address: u64) -> bool {
        self.for_linux(address).is_some()
    }

    pub fn limit(&self, lane: usize) -> u64 {
        self.load(self.layout.handoff.start + (offset_of!(Handoff, limits) + 8 * lane) as u64, 8)
    }

    /// Where a lane's positions lie, a page at a time.
    pub fn pool(&self, lane: usize, positions: Span) -> impl Iterator<Item = Span> {
        let Layout { pool, lane_bytes, .. } = self.layout;
        let pages = (positions.pages().start..positions.end).step_by(PAGE as usize);
        pages.filter(move |_| !positions.is_empty()).map(move |page| {
            let (start, end) = (positions.start.max(page), positions.end.min(page + PAGE));
            Span::new(pool.start + lane as u64 * lane_bytes + start % lane_bytes, end - start)
        })
    }

    pub fn read_pool(&self, lane: usize, positions: Span) -> Vec<u8> {
        self.pool(lane, positions).map(|span| self.read(span)).collect::<Vec<_>>().concat()
    }

    /// Stores as Linux would: where stage 2, or a stale TLB entry, lets it. True if all landed.
    pub fn write_pool(
        &self,
        mapping: Mapping,
        lane: usize,
        position: u64,
        mut bytes: &[u8],
    ) -> bool {
        let mut all = true;
        for span in self.pool(lane, Span::new(position, bytes.len() as u64)) {
            let (entry, piece) =
                ((span.pages().start, mapping), bytes.split_off(..span.len() as usize));
            let reaches = self.is_mapped(span.start) || self.tlb.borrow().contains(&entry);
            if reaches {
                self.tlb.borrow_mut().insert(entry);
                self.memory.borrow_mut().write(span.start, piece.unwrap());
            }
            all &= reaches;
        }
        all
    }

    /// Writes at this CPU's position and seals, as the module does.
    pub fn record(&self, cpu: usize, bytes: &[u8]) -> Result<[u64; 2], Status> {
        let [lane, position] = self.call(cpu, Call::Lane, &[])?;
        assert!(self.write_pool(Mapping::Registered, cpu, position, bytes));
        self.call(cpu, Call::Seal, &[lane, position + bytes.len() as u64])
    }

    /// The seals among the first so many durable bytes, which must be numbered without a hole.
    pub fn stored_before(&self, len: usize) -> Vec<(SealHeader, Vec<u8>)> {
        let daemon = self.daemon.borrow();
        let mut run = Seals::new(&daemon.durable[..len]);
        let seals: Vec<_> = run.by_ref().map(|seal| (seal.header, seal.bytes.to_vec())).collect();
        assert!(run.rest().is_empty());
        assert!(seals.iter().zip(1..).all(|((header, _), number)| header.sequence == number));
        seals
    }

    pub fn stored(&self) -> Vec<(SealHeader, Vec<u8>)> {
        self.stored_before(self.daemon.borrow().durable.len())
    }

    /// How many violations of this kind are in the log after a drain.
    pub fn count(&self, event: &str) -> usize {
        self.events().iter().filter(|logged| *logged == event).count()
    }

    /// Drains, and returns the events of the monitor's notes.
    pub fn events(&self) -> Vec<String> {
        self.call(0, Call::Drain, &[]).unwrap();
        self.stored().iter().filter_map(event).collect()
    }
}

pub fn event((header, bytes): &(SealHeader, Vec<u8>)) -> Option<String> {
    (header.origin == Origin::Monitor as u8).then(|| Note::parse(bytes).unwrap().event.into())
}

/// Whether Linux asked for this seal.
pub fn is_requested(header: &SealHeader) -> bool {
    header.origin == Origin::Linux as u8 && header.method != Method::Snapshot as u8
}

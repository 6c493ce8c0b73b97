//! A model of an SMMUv1's or v2's registers, which translates by walking the tables that it is given.
//!
//! It shares no definition with the driver. It follows Arm's specification, IHI 0062D.c.

use std::collections::BTreeMap;

use hk_board::{IommuKind, Span};

use super::Machine;

pub const REGISTERS: Span = Span::new(0x0500_0000, 32 << 16);

const CR0: u64 = 0;
const CR2: u64 = 8;
const ACR: u64 = 0x10;
const SMR: u64 = 0x800;
const S2CR: u64 = 0xc00;
/// In the second page.
const CBAR: u64 = 0;
const CBFRSYNRA: u64 = 0x400;
const CBA2R: u64 = 0x800;
/// In a context bank.
const SCTLR: u64 = 0;
const ACTLR: u64 = 4;
const TTBR0: u64 = 0x20;
const TCR: u64 = 0x30;
const FSR: u64 = 0x58;
const FAR: u64 = 0x60;
const FSYNR0: u64 = 0x68;

pub const EXSMRGENABLE: u64 = 1 << 31;
pub const COMPINDEXENABLE: u64 = 1 << 29;
/// The bits of the FSR that say which table format is in use, and that are no fault.
const FORMAT: u64 = 2 << 9;
const CACHE_LOCK: u64 = 1 << 26;
const GLOBAL_PAGES: u64 = 16;

#[derive(Clone)]
pub struct Smmu {
    pub kind: IommuKind,
    pub has_stage_2: bool,
    pub groups: u64,
    pub banks: u64,
    /// How many bits of a stream id its match registers have. It claims 15 in any case.
    pub id_bits: u64,
    /// The bit of `CR2` for the other way of matching streams that it has, if any.
    extension: u64,
    written: BTreeMap<u64, u64>,
    tlb: Tlb,
}

#[derive(Clone, Copy, PartialEq)]
enum Tlb {
    /// It maps every address to itself, as an earlier owner left it.
    Stale,
    Invalidating,
    /// The status register says "active" once.
    Synchronising,
    Clean,
}

fn field(register: u64, low: u64, bits: u64) -> u64 {
    register >> low & ((1 << bits) - 1)
}

impl Smmu {
    /// As firmware may leave it: off, with a stream that bypasses it, a fault and a prefetcher.
    pub fn new(kind: IommuKind) -> Self {
        let (written, tlb) = (BTreeMap::new(), Tlb::Stale);
        let mut smmu = Self {
            kind,
            has_stage_2: true,
            groups: 32,
            banks: 4,
            id_bits: 15,
            extension: 0,
            written,
            tlb,
        };
        smmu.written.extend([(CR0, 1), (ACR, CACHE_LOCK)]);
        smmu.written.extend([(SMR + 4 * 31, 1 << 31 | 0x21), (S2CR + 4 * 31, 1 << 16)]);
        smmu.written.extend([(smmu.bank(0) + FSR, 1 << 1), (smmu.bank(0) + ACTLR, 1 << 1)]);
        smmu
    }

    /// The firmware has turned the extension on, and lets every stream bypass the SMMU through it.
    pub fn with_extension(mut self, extension: u64) -> Self {
        self.extension = extension;
        self.written.insert(CR2, extension);
        self
    }

    fn is_v1(&self) -> bool {
        self.kind == IommuKind::SmmuV1
    }

    fn page(&self) -> u64 {
        if self.is_v1() { 1 << 12 } else { 1 << 16 }
    }

    fn bank(&self, index: u64) -> u64 {
        (GLOBAL_PAGES + index) * self.page()
    }

    fn get(&self, offset: u64) -> u64 {
        self.written.get(&offset).copied().unwrap_or(0)
    }

    pub fn prefetches(&self) -> bool {
        (0..self.banks).any(|index| self.get(self.bank(index) + ACTLR) & 1 << 1 != 0)
    }

    pub fn load(&mut self, offset: u64) -> u64 {
        let is_v2 = u64::from(!self.is_v1());
        let [extended, compressed] =
            [EXSMRGENABLE, COMPINDEXENABLE].map(|bit| u64::from(self.extension == bit));
        let stage_2 = u64::from(self.has_stage_2);
        match offset {
            0x20 => stage_2 << 29 | 1 << 27 | extended << 15 | 15 << 9 | self.groups,
            0x24 => is_v2 << 31 | 3 << 28 | self.banks,
            // Both claim 48 bits, which a v1 has only with pages of 64 KiB.
            0x28 => compressed << 29 | is_v2 << 12 | 5 << 4 | 5,
            0x3c => 2 << 4,
            0x74 if self.tlb == Tlb::Synchronising => {
                self.tlb = Tlb::Clean;
                1
            }
            _ if offset >= self.bank(0) && offset % self.page() == FSR => {
                self.get(offset) | (is_v2 * FORMAT)
            }
            _ => self.get(offset),
        }
    }

    pub fn store(&mut self, offset: u64, width: u8, mut value: u64) {
        let in_bank = offset.checked_sub(self.bank(0)).map(|offset| offset % self.page());
        assert!(offset < self.bank(self.banks), "no such bank");
        assert_eq!(width, if in_bank == Some(TTBR0) { 8 } else { 4 }, "at {offset:#x}");
        let formats = Span::new(self.page() + CBA2R, 0x200);
        assert!(!self.is_v1() || !formats.contains(offset), "a v1 has no CBA2R");
        match (offset, in_bank) {
            (0x68, _) => self.tlb = Tlb::Invalidating,
            (0x70, _) if self.tlb == Tlb::Invalidating => self.tlb = Tlb::Synchronising,
            (SMR..0x1000, _) => {
                assert!(offset % 0x400 / 4 < self.groups, "no such group");
                if offset < S2CR {
                    value &= 1 << 31 | (((1 << self.id_bits) - 1) * 0x1_0001);
                }
            }
            (_, Some(FSR)) => value = self.get(offset) & !value,
            (_, Some(ACTLR)) if self.get(ACR) & CACHE_LOCK != 0 => return,
            _ => {}
        }
        self.written.insert(offset, value);
    }

    /// The bank that takes a stream: `Err(true)` if it bypasses the SMMU, `Err(false)` if it faults.
    fn context(&self, stream: u64) -> Result<u64, bool> {
        let control = self.get(CR0);
        if control & 1 != 0 || self.get(CR2) != 0 {
            return Err(true);
        }
        let matches = |group: &u64| {
            let smr = self.get(SMR + 4 * group);
            smr >> 31 == 1 && field((stream ^ smr) & !(smr >> 16), 0, self.id_bits) == 0
        };
        let mut groups = (0..self.groups).filter(matches);
        let group = groups.next().ok_or(control & 1 << 10 == 0)?;
        assert!(groups.next().is_none(), "stream {stream:#x} matches twice");
        let s2cr = self.get(S2CR + 4 * group);
        let bank = field(s2cr, 0, 8);
        match field(s2cr, 16, 2) {
            0 if self.get(self.bank(bank) + SCTLR) & 1 == 1 && self.tlb == Tlb::Clean => Ok(bank),
            0 | 1 => Err(true),
            _ => Err(false),
        }
    }

    /// The root of a bank's tables, the size of its input, and the lowest bit that the root resolves.
    fn shape(&self, bank: u64) -> [u64; 3] {
        let attributes = |bank: u64| self.get(self.page() + CBAR + 4 * bank);
        assert_eq!(field(attributes(bank), 16, 2), 0, "stage 2 alone");
        let has_same_vmid = |other: u64| {
            self.get(self.bank(other) + SCTLR) & 1 == 1
                && field(attributes(other) ^ attributes(bank), 0, 8) == 0
        };
        assert_eq!(
            (0..self.banks).filter(|&other| has_same_vmid(other)).count(),
            1,
            "shared TLB entries"
        );
        assert_eq!(
            self.get(self.bank(bank) + SCTLR) & (1 << 4 | 1 << 7),
            0,
            "big-endian or stalling"
        );
        let tcr = self.get(self.bank(bank) + TCR);
        let bits = if self.get(self.page() + CBA2R + 4 * bank) & 1 == 1 {
            assert_eq!(field(tcr, 14, 2), 0, "pages of 4 KiB");
            assert!([32, 36, 40, 42, 44, 48][field(tcr, 16, 3) as usize] >= 64 - field(tcr, 0, 6));
            64 - field(tcr, 0, 6)
        } else {
            // AArch32's size is four bits with a sign, and its walk cannot start at level 0.
            assert!(field(tcr, 6, 2) < 2);
            32 + 8 * field(tcr, 3, 1) - field(tcr, 0, 3)
        };
        let (root, shift) = (self.get(self.bank(bank) + TTBR0), 21 + 9 * field(tcr, 6, 2));
        assert!((1..=13).contains(&(bits - shift)), "at most 16 tables in a row");
        assert!(root.is_multiple_of(8 << (bits - shift)));
        [root, bits, shift]
    }
}

impl Machine {
    /// Where a device's access lands, or `None` if the SMMU aborts it.
    pub fn dma_v2(&self, stream: u64, address: u64, is_write: bool) -> Option<u64> {
        let smmu = self.memory.borrow().smmu_v2.clone().unwrap();
        let index = match smmu.context(stream) {
            Ok(index) => index,
            Err(bypasses) => return bypasses.then_some(address),
        };
        let bank = smmu.bank(index);
        let is_pending = smmu.get(bank + FSR) != 0;
        if is_pending && smmu.get(bank + SCTLR) & 1 << 8 == 0 {
            return None;
        }
        let output = self.walk(smmu.shape(index), address, is_write);
        let mut memory = self.memory.borrow_mut();
        let written = &mut memory.smmu_v2.as_mut().unwrap().written;
        if output.is_none() && is_pending {
            written.insert(bank + FSR, smmu.get(bank + FSR) | 1 << 31);
        } else if output.is_none() {
            written.extend([(bank + FSR, 1 << 1), (bank + FAR, address)]);
            written.insert(bank + FSYNR0, u64::from(is_write) << 4);
            written.insert(smmu.page() + CBFRSYNRA + 4 * index, stream);
        }
        output
    }

    fn walk(
        &self,
        [mut table, mut top, mut shift]: [u64; 3],
        input: u64,
        is_write: bool,
    ) -> Option<u64> {
        if input >> top != 0 {
            return None;
        }
        loop {
            let slot = table + 8 * field(input, shift, top - shift);
            assert!(self.synchronised.borrow().iter().any(|clean| clean.contains(slot)));
            let entry = self.load(slot, 8);
            table = entry & 0xffff_ffff_f000;
            match (entry & 3, shift) {
                (3, 13..) => (top, shift) = (shift, shift - 9),
                (1, 30 | 21) | (3, _) => {
                    let needed = 1 << 10 | if is_write { 1 << 7 } else { 1 << 6 };
                    return (entry & needed == needed).then_some(table + field(input, 0, shift));
                }
                _ => return None,
            }
        }
    }
}

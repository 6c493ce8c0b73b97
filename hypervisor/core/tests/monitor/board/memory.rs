//! A sparse physical address space, with as much of the SMMUs, the GIC and PCI as the monitor needs.

use std::collections::BTreeMap;
use std::vec::Vec;

use hk_board::Span;

use super::design::{Design, ECAM, ECAM_BYTES, ITS, SMMU, affinity, smmu};
use super::{PAGE, pci, smmu_v2};

pub const GITS_CBASER: u64 = ITS.start + 0x80;
pub const GITS_CWRITER: u64 = ITS.start + 0x88;
pub const GITS_CREADR: u64 = ITS.start + 0x90;
pub const GITS_BASER: u64 = ITS.start + 0x100;
pub const ITT_ENTRY_BYTES: u64 = 12;

#[derive(Default)]
pub struct Memory {
    /// A page that is not here holds zeros.
    pages: BTreeMap<u64, Vec<u8>>,
    pub hosts: Vec<pci::Bus>,
    pub smmu_v2: Option<smmu_v2::Smmu>,
    /// What the ITS has carried out.
    pub its_commands: Vec<[u64; 4]>,
}

/// Each page that the span touches, and the offsets within it.
fn pieces(span: Span) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    (span.pages().start..span.end).step_by(PAGE as usize).map(move |page| {
        (page, span.start.saturating_sub(page) as usize..(span.end - page).min(PAGE) as usize)
    })
}

impl Memory {
    pub fn new(design: &Design) -> Self {
        const STAGE_2_AARCH64_TWO_LEVELS: u64 = 1 | 1 << 3 | 1 << 27;
        const QUEUE_AND_STREAM_BITS: u64 = 7 << 16 | 16;
        const SMALL_PAGES_AND_48_BITS: u64 = 1 << 4 | 5;
        let mut memory = Self {
            hosts: design.hosts.clone(),
            smmu_v2: design.smmu_v2.clone(),
            ..Self::default()
        };
        for base in (0..design.hosts.len()).map(smmu) {
            memory.store(base, 8, QUEUE_AND_STREAM_BITS << 32 | STAGE_2_AARCH64_TWO_LEVELS);
            memory.store(base + 0x14, 4, SMALL_PAGES_AND_48_BITS);
        }
        let v4 = u64::from(design.virtual_lpis);
        for cpu in 0..design.cpus {
            let packed = affinity(cpu) >> 32 << 24 | affinity(cpu) & 0xff_ffff;
            let is_last = u64::from(cpu + 1 == design.cpus);
            let typer = packed << 32 | (cpu as u64) << 8 | is_last << 4 | 1 << 3 | v4 << 1 | 1;
            memory.store(design.redistributor(cpu) + 8, 8, typer);
        }
        memory.store(ITS.start, 4, 0);
        memory.store(
            ITS.start + 8,
            8,
            v4 << 19 | 19 << 13 | 15 << 8 | (ITT_ENTRY_BYTES - 1) << 4 | v4 << 1 | 1,
        );
        (0..3).for_each(|table| memory.store(GITS_BASER + 8 * table, 8, 0));
        memory
    }

    pub fn read(&self, span: Span) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(span.len() as usize);
        for (page, within) in pieces(span) {
            let page = self.pages.get(&page).map_or(&[0; PAGE as usize][..], Vec::as_slice);
            bytes.extend_from_slice(&page[within]);
        }
        bytes
    }

    pub fn write(&mut self, address: u64, mut bytes: &[u8]) {
        for (page, within) in pieces(Span::new(address, bytes.len() as u64)) {
            let page = self.pages.entry(page).or_insert_with(|| std::vec![0; PAGE as usize]);
            page[within.clone()].copy_from_slice(bytes.split_off(..within.len()).unwrap());
        }
    }

    pub fn zero(&mut self, span: Span) {
        for (&page, bytes) in self.pages.range_mut(span.pages().start..span.end) {
            bytes[span.start.saturating_sub(page) as usize..(span.end - page).min(PAGE) as usize]
                .fill(0);
        }
    }

    /// The function whose configuration space has this address.
    pub fn function(&mut self, address: u64) -> Option<&mut pci::Function> {
        let offset = ECAM.offset_of(address)?;
        pci::route(
            self.hosts.get_mut((offset / ECAM_BYTES) as usize)?,
            0,
            offset % ECAM_BYTES / PAGE,
        )
    }

    pub fn load(&mut self, address: u64, width: u8) -> u64 {
        assert!(address.is_multiple_of(width.into()), "{address:#x} is not aligned");
        if let Some((smmu, offset)) =
            self.smmu_v2.as_mut().zip(smmu_v2::REGISTERS.offset_of(address))
        {
            return smmu.load(offset);
        }
        if ECAM.contains(address) {
            let absent = u64::MAX >> (64 - 8 * width);
            return self
                .function(address)
                .map_or(absent, |function| function.get(address % PAGE, width));
        }
        let mut word = [0; 8];
        if let Some(page) = self.pages.get(&(address & !(PAGE - 1))) {
            word[..width.into()]
                .copy_from_slice(&page[(address % PAGE) as usize..][..width.into()]);
        }
        u64::from_le_bytes(word)
    }

    pub fn store(&mut self, address: u64, width: u8, mut value: u64) {
        if let Some((smmu, offset)) =
            self.smmu_v2.as_mut().zip(smmu_v2::REGISTERS.offset_of(address))
        {
            return smmu.store(offset, width, value);
        }
        if ECAM.contains(address) {
            return self
                .function(address)
                .into_iter()
                .for_each(|function| function.write(address % PAGE, width, value));
        }
        // The ITS is always quiescent, and has tables of 8-byte devices, collections and vPEs.
        if address == ITS.start {
            value |= 1 << 31;
        } else if let Some(offset) = Span::new(GITS_BASER, 24).offset_of(address) {
            value = value & !(7 << 56 | 31 << 48) | [1, 4, 2][offset as usize / 8] << 56 | 7 << 48;
        }
        self.write(address, &value.to_le_bytes()[..width.into()]);
        if address == GITS_CWRITER {
            self.run_its(value);
        }
        let smmus = Span { start: SMMU.start, end: smmu(self.hosts.len()) };
        match smmus.offset_of(address).map(|offset| offset % SMMU.len()) {
            // CR0 is acknowledged, and commands are consumed, in the next register.
            Some(0x20 | 0x98) => self.store(address + 4, 4, value),
            // GBPA's update is done at once.
            Some(0x44) => self.write(address + 3, &[0]),
            _ => {}
        }
    }

    fn run_its(&mut self, end: u64) {
        let cbaser = self.load(GITS_CBASER, 8);
        let queue = Span::new(cbaser & 0xf_ffff_ffff_f000, ((cbaser & 0xff) + 1) * PAGE);
        let mut next = self.load(GITS_CREADR, 8);
        while next != end {
            let command = [0, 8, 16, 24].map(|word| self.load(queue.start + next + word, 8));
            self.its_commands.push(command);
            next = (next + 32) % queue.len();
        }
        self.store(GITS_CREADR, 8, end);
    }
}

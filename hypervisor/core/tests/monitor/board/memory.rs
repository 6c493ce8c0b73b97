//! A sparse physical address space, with as much of an SMMU and of PCI as the monitor needs.

use std::collections::BTreeMap;
use std::vec::Vec;

use hk_board::Span;

use super::{ECAM, PAGE, SMMU};

#[derive(Default)]
pub struct Memory {
    /// A page that is not here holds zeros.
    pages: BTreeMap<u64, Vec<u8>>,
    /// The bits of each BAR that take a write.
    bars: BTreeMap<u64, u64>,
}

/// Each page that the span touches, and the offsets within it.
fn pieces(span: Span) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    (span.pages().start..span.end).step_by(PAGE as usize).map(move |page| {
        (page, span.start.saturating_sub(page) as usize..(span.end - page).min(PAGE) as usize)
    })
}

impl Memory {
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

    pub fn zero(&mut self, pages: Span) {
        assert_eq!(pages, pages.pages(), "only whole pages can be zeroed");
        self.pages.extract_if(pages.start..pages.end, |_, _| true).for_each(drop);
    }

    pub fn load(&self, address: u64, width: u8) -> u64 {
        assert!(address.is_multiple_of(width.into()), "{address:#x} is not aligned");
        let mut word = [0; 8];
        let word_part = &mut word[..width.into()];
        match self.pages.get(&(address & !(PAGE - 1))) {
            Some(page) => {
                word_part.copy_from_slice(&page[(address % PAGE) as usize..][..width.into()])
            }
            None if ECAM.contains(address) => word_part.fill(0xff),
            None => {}
        }
        u64::from_le_bytes(word)
    }

    pub fn store(&mut self, address: u64, width: u8, value: u64) {
        const IDENTITY: std::ops::Range<u64> = 0..4;
        const CLASS_AND_TYPE: std::ops::Range<u64> = 8..0x10;
        let offset = address % PAGE;
        if ECAM.contains(address)
            && (IDENTITY.contains(&offset) || CLASS_AND_TYPE.contains(&offset))
        {
            return;
        }
        self.write(address, &value.to_le_bytes()[..width.into()]);
        let register = address & !3;
        if let Some(writable) = self.bars.get(&register) {
            self.write(register, &(self.load(register, 4) & writable).to_le_bytes()[..4]);
        }
        match SMMU.offset_of(address) {
            // CR0 is acknowledged, and commands are consumed, in the next register.
            Some(0x20 | 0x98) => self.store(address + 4, 4, value),
            // GBPA's update is done at once.
            Some(0x44) => self.write(address + 3, &[0]),
            _ => {}
        }
    }

    /// Adds a PCI function whose only decoder, a bridge's windows apart, is a first BAR.
    pub fn plug(&mut self, configuration: u64, identity: u32, is_bridge: bool, bar_bytes: u64) {
        self.write(configuration, &identity.to_le_bytes());
        self.write(configuration + 0x0e, &[is_bridge.into()]);
        let others: &[u64] =
            if is_bridge { &[0x14, 0x38] } else { &[0x14, 0x18, 0x1c, 0x20, 0x24, 0x30] };
        self.bars.extend(others.iter().map(|offset| (configuration + offset, 0)));
        self.bars.insert(configuration + 0x10, !(bar_bytes - 1));
    }
}

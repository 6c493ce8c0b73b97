//! The branches that an arm64 program or library can take, from its bytes alone: it needs no symbols.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hk_record::collector::branch::{self, Branch};
use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind};

/// How far from an `add` the `adrp` that it completes may be.
const REACH: u64 = 4096;

/// What an instruction does, as far as the graph cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Branch(Branch),
    Address { target: u64 },
    Page { register: u32, page: u64 },
    Add { register: u32, offset: u64 },
    Other,
}

impl Instruction {
    fn decode(word: u32, address: u64) -> Self {
        let field = |low: u32, bits: u32| (word >> low) & ((1 << bits) - 1);
        let signed =
            |value: u32, bits: u32| i64::from((value << (32 - bits)) as i32 >> (32 - bits));
        let relative = signed(field(5, 19) << 2 | field(29, 2), 21);
        match word {
            _ if let Some(branch) = Branch::decode(word) => Self::Branch(branch),
            _ if word & 0x9f00_0000 == 0x1000_0000 => {
                Self::Address { target: address.wrapping_add_signed(relative) }
            }
            _ if word & 0x9f00_0000 == 0x9000_0000 => Self::Page {
                register: field(0, 5),
                page: (address & !0xfff).wrapping_add_signed(relative << 12),
            },
            _ if word & 0xffc0_0000 == 0x9100_0000 => {
                Self::Add { register: field(5, 5), offset: field(10, 12).into() }
            }
            _ => Self::Other,
        }
    }
}

/// A section of instructions.
pub struct Text {
    pub file_offset: u64,
    pub address: u64,
    pub words: Vec<u32>,
}

pub struct Graph {
    texts: Vec<Text>,
    /// Code whose address the program stores or computes: all that a pointer can honestly hold.
    address_taken: BTreeSet<u64>,
    /// Where functions surely start: the targets of direct calls, and those of the unwinding table.
    functions: BTreeSet<u64>,
    /// Whether it has the code that throws exceptions, which may go on anywhere.
    pub unwinds: bool,
}

impl Graph {
    pub fn of_elf(bytes: &[u8]) -> Result<Self> {
        let elf = ElfFile64::<LittleEndian>::parse(bytes)?;
        ensure!(elf.architecture() == Architecture::Aarch64, "it is no arm64 program");
        let (mut texts, mut stored) = (Vec::new(), Vec::new());
        for section in elf.sections().filter(|section| section.address() != 0) {
            let (Some((file_offset, _)), data) = (section.file_range(), section.data()?) else {
                continue;
            };
            if section.kind() == SectionKind::Text {
                let words = data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
                texts.push(Text { file_offset, address: section.address(), words });
            } else {
                // Pointers, relocations' addends and exported symbols alike are aligned words.
                stored.extend(data.as_chunks().0.iter().copied().map(u64::from_le_bytes));
            }
        }
        let frames = elf.section_by_name(".eh_frame");
        let frames = frames
            .iter()
            .flat_map(|all| branch::functions(all.data().unwrap_or_default(), all.address()));
        let unwinds = elf
            .dynamic_symbols()
            .any(|one| one.is_definition() && one.name() == Ok("_Unwind_RaiseException"));
        Ok(Self { unwinds, ..Self::new(texts, stored, frames.map(|range| range.start).collect()) })
    }

    pub fn new(texts: Vec<Text>, mut taken: Vec<u64>, mut functions: BTreeSet<u64>) -> Self {
        let mut pages: [Vec<(u64, u64)>; 32] = Default::default();
        let mut adds = Vec::new();
        for text in &texts {
            for (address, &word) in (text.address..).step_by(4).zip(&text.words) {
                match Instruction::decode(word, address) {
                    Instruction::Branch(Branch::Call { distance }) => {
                        functions.insert(address.wrapping_add_signed(distance.into()));
                    }
                    Instruction::Address { target } => taken.push(target),
                    Instruction::Page { register, page } => {
                        pages[register as usize].push((address, page))
                    }
                    Instruction::Add { register, offset } => adds.push((address, register, offset)),
                    _ => {}
                }
            }
        }
        // Any nearby page in that register will do: blocks are not laid out in the order they run.
        for (address, register, offset) in adds {
            let pages = &pages[register as usize];
            let from = pages.partition_point(|&(at, _)| at + REACH < address);
            let near = pages[from..].iter().take_while(|&&(at, _)| at <= address + REACH);
            taken.extend(near.map(|&(_, page)| page.wrapping_add(offset)));
        }
        let mut graph = Self { texts, address_taken: BTreeSet::new(), functions, unwinds: false };
        graph.address_taken =
            taken.into_iter().filter(|&address| graph.at(address).is_some()).collect();
        graph
    }

    /// The address that a disassembler shows for a place in the file.
    pub fn address(&self, file_offset: u64) -> Option<u64> {
        self.texts.iter().find_map(|text| {
            let inside = file_offset.checked_sub(text.file_offset)?;
            (inside / 4 < text.words.len() as u64).then(|| text.address + inside)
        })
    }

    pub fn at(&self, address: u64) -> Option<Instruction> {
        let word = self.texts.iter().find_map(|text| {
            let inside =
                address.checked_sub(text.address).filter(|inside| inside.is_multiple_of(4))?;
            text.words.get(usize::try_from(inside / 4).ok()?)
        });
        word.map(|&word| Instruction::decode(word, address))
    }

    pub fn is_address_taken(&self, address: u64) -> bool {
        self.address_taken.contains(&address)
    }

    pub fn may_start_function(&self, address: u64) -> bool {
        self.functions.contains(&address) || self.is_address_taken(address)
    }

    pub fn follows_call(&self, address: u64) -> bool {
        let before = self.at(address.wrapping_sub(4));
        matches!(
            before,
            Some(Instruction::Branch(Branch::Call { .. } | Branch::IndirectCall { .. }))
        )
    }

    /// Whether no function surely starts between the two.
    pub fn may_share_function(&self, one: u64, other: u64) -> bool {
        none_between(&self.functions, one, other)
    }

    /// Whether nothing between the two could be the start of a function.
    pub fn share_function(&self, one: u64, other: u64) -> bool {
        self.may_share_function(one, other) && none_between(&self.address_taken, one, other)
    }
}

fn none_between(starts: &BTreeSet<u64>, one: u64, other: u64) -> bool {
    starts.range(..=one.max(other)).next_back().is_none_or(|&start| start <= one.min(other))
}

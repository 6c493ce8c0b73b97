//! Finds the branches of a program or a library that is to be traced.
//!
//! A breakpoint in a constant would change the program, and constants lie among the instructions.
//! So a pattern that a constant could well have counts only inside a function of the unwinding table.

use std::io::{Read, Seek};
use std::ops::Range;

use hk_record::collector::branch::{self, Branch};
use hk_record::collector::parsing::Site;
use object::elf::{EM_AARCH64, FileHeader64, SHF_EXECINSTR, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache, ReadRef};

const MAX_CODE_BYTES: u64 = 16 << 20;
/// The most instructions that are taken to lie between an exclusive load and its store.
const EXCLUSIVE_WORDS: u32 = 16;

/// The branches of an arm64 ELF file, or `None` for any other file. It goes by the section headers,
/// which `strip` keeps.
pub fn find(file: impl Read + Seek) -> Option<Vec<Site>> {
    let (data, order) = (&ReadCache::new(file), LittleEndian);
    let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
    // With a count of zero, the file could claim any number of sections elsewhere.
    if header.e_machine(order) != EM_AARCH64 || header.e_shnum(order) == 0 {
        return None;
    }
    let sections = header.section_headers(order, data).ok()?.iter();
    let code = sections.filter(|section| section.sh_flags(order).contains(SHF_EXECINSTR));
    let range = |section: &SectionHeader64<_>| {
        let (start, len) = section.file_range(order)?;
        let end = start
            .checked_add(len)
            .filter(|&end| end <= i32::MAX as u64 && (start | len) % 4 == 0)?;
        Some((start..end, section.sh_addr(order)))
    };
    let mut ranges = code.map(range).collect::<Option<Vec<_>>>()?;
    ranges.sort_by_key(|(range, _)| range.start);
    let span = ranges.first()?.0.start..ranges.last()?.0.end;
    if span.end - span.start > MAX_CODE_BYTES
        || !ranges.is_sorted_by(|one, next| one.0.end <= next.0.start)
    {
        return None;
    }
    let table = header.sections(order, data).ok().and_then(|all| {
        let (_, table) = all.section_by_name(order, b".eh_frame")?;
        let bytes =
            (table.sh_size(order) <= MAX_CODE_BYTES).then(|| table.data(order, data))?.ok()?;
        Some(branch::functions(bytes, table.sh_addr(order)))
    });
    let is_whole = |function: &Range<u64>| function.end - function.start <= MAX_CODE_BYTES;
    let mut functions = Vec::from_iter(table.into_iter().flatten().filter(is_whole));
    functions.sort_by_key(|function| function.start);

    let mut sites = Vec::new();
    for (range, address) in ranges {
        let words = data.read_bytes_at(range.start, range.end - range.start).ok()?;
        sites.extend(Section { words, offset: range.start, address }.sites(&functions, &span));
    }
    Some(sites)
}

struct Section<'a> {
    words: &'a [u8],
    offset: u64,
    address: u64,
}

impl Section<'_> {
    /// The branches that are safe to probe. `span` is the part of the file that has all its code.
    fn sites(self, functions: &[Range<u64>], span: &Range<u64>) -> impl Iterator<Item = Site> {
        let described: u64 = functions.iter().map(|function| function.end - function.start).sum();
        let is_table_whole = described > (span.end - span.start) / 2;
        let mut exclusive_for = 0u32;
        (0..).step_by(4).zip(self.words.as_chunks().0).filter_map(move |(at, &word)| {
            let (word, offset) = (u32::from_le_bytes(word), self.offset + at);
            // A breakpoint there would fail the store each time, and the loop would never end.
            exclusive_for = match word & 0x3fc0_0000 {
                0x0840_0000 => EXCLUSIVE_WORDS,
                0x0800_0000 => 0,
                _ => exclusive_for.saturating_sub(1),
            };
            let is_described = || {
                let address = self.address.wrapping_add(at);
                let before = functions.partition_point(|function| function.start <= address);
                functions[..before].last().is_some_and(|function| function.contains(&address))
            };
            let is_sure = match Branch::decode(word)? {
                // Without a table: a constant seldom also points at an instruction.
                Branch::Call { distance } => {
                    span.contains(&offset.wrapping_add_signed(distance.into()))
                        && (!is_table_whole || is_described())
                }
                Branch::Jump { .. } | Branch::Conditional { .. } => {
                    exclusive_for == 0 && is_described()
                }
                _ => true,
            };
            is_sure.then_some(Site { offset: offset as u32, word })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use zerocopy::IntoBytes;

    use super::*;

    /// A header, the code, a constant that looks like a return, and one section header.
    fn program(code: &[u32]) -> Vec<u8> {
        let len = 4 * code.len() as u64;
        let header =
            [0x01_0102_464c_457f, 0, 0x1_00b7_0003, 0, 0, 72 + len, 64 << 32, 64 << 16 | 1 << 32];
        let section = [1 << 32, 6, 0, 64, len, 0, 4, 0u64];
        [header.as_bytes(), code.as_bytes(), 0xd65f_03c0u64.as_bytes(), section.as_bytes()].concat()
    }

    const CBZ: u32 = 0x3400_0040;
    const CALL_BACK: u32 = 0x97ff_ffff;
    const CODE: [u32; 6] = [0xd503_201f, CALL_BACK, 0xd63f_0060, 0xd65f_03c0, 0x9400_1000, CBZ];

    #[test]
    fn calls_and_returns_are_found_in_code_and_nowhere_else() {
        let found = find(Cursor::new(program(&CODE))).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|site| site.offset)), [68, 72, 76]);
    }

    #[test]
    fn no_constant_and_no_exclusive_pair_gets_a_probe() {
        let [load, store] = [0x885f_fc20, 0x8802_fc20];
        let words = [CBZ, load, CBZ, store, CBZ, CALL_BACK, CBZ, CALL_BACK];
        let section = Section { words: words.as_bytes(), offset: 0, address: 0x1000 };
        let found = Vec::from_iter(
            section.sites(&[0..4, 0x1000..0x1018], &(0..32)).map(|site| site.offset),
        );
        assert_eq!(found, [0, 16, 20]);
    }

    #[test]
    fn a_damaged_program_is_refused_or_read_within_its_bytes() {
        let whole = program(&CODE);
        assert!((0..whole.len()).all(|len| find(Cursor::new(&whole[..len])).is_none()));
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0xf0;
            let found = find(Cursor::new(damaged)).unwrap_or_default();
            assert!(found.iter().all(|site| (site.offset as usize) < whole.len()));
        }
    }
}

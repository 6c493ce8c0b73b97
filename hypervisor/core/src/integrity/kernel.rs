//! The kernel's watched pages: where each was when the watch began, and the symbols in them.
//!
//! They are read at those physical addresses, and never through Linux's page tables, which it can
//! change.

use alloc::vec::Vec;

use hk_abi::kernel::{Bounds, Kallsyms, Map, NAME_BYTES, Symbol};
use hk_platform::{Bus, PAGE, Span};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::filter::LinuxRam;
use crate::hardware::{Hardware, Va};

const MAX_RUNS: usize = 512;
const MAX_PART_BYTES: u64 = 128 << 20;

/// Pages that follow each other both in Linux's tables and in memory.
#[derive(Clone, Copy)]
pub struct Run {
    pub mapped_at: u64,
    pub pages: Span,
}

pub struct Kernel {
    pub map: Map,
    /// The watched pages, starting with the kernel's code.
    pub runs: Vec<Run>,
}

pub fn span([start, end]: Bounds) -> Span {
    Span { start, end }
}

impl Kernel {
    pub fn new() -> Self {
        Self { map: Map::new_zeroed(), runs: Vec::with_capacity(MAX_RUNS) }
    }

    /// Reads the map at this address, and finds its pages. All of them must be Linux's own memory.
    pub fn locate(&mut self, hw: &impl Hardware, ram: &LinuxRam, Va(map): Va) -> Option<()> {
        let find = |at, len| hw.translate(Va(at)).map(|at| at.0).filter(|&at| ram.holds(at, len));
        hw.read(find(map, size_of::<Map>() as u64)?, self.map.as_mut_bytes());
        self.runs.clear();
        for part in self.map.kernel.into_iter().chain(self.map.module).map(span) {
            Some(part).filter(|&part| part == part.pages() && part.len() <= MAX_PART_BYTES)?;
            for mapped_at in (part.start..part.end).step_by(PAGE as usize) {
                let pages = Span::new(find(mapped_at, PAGE)?, PAGE);
                let has_room = self.runs.len() < MAX_RUNS;
                let next = |run: &Run| (run.mapped_at + run.pages.len(), run.pages.end);
                match self.runs.last_mut() {
                    Some(run) if next(run) == (mapped_at, pages.start) => run.pages.end = pages.end,
                    _ if has_room => self.runs.push(Run { mapped_at, pages }),
                    _ => return None,
                }
            }
        }
        self.is_mapped(hw).then_some(())
    }

    /// Whether this CPU still maps the kernel's code where it was. After a kexec it does not.
    pub fn is_mapped(&self, hw: &impl Hardware) -> bool {
        self.runs.first().is_some_and(|run| run.is_mapped(hw, 0))
    }

    /// The kernel's own address for a watched byte of memory.
    pub fn address_of(&self, physical: u64) -> Option<u64> {
        self.runs.iter().find_map(|run| Some(run.mapped_at + run.pages.offset_of(physical)?))
    }

    pub fn is_code(&self, address: u64) -> bool {
        span(self.map.kernel[0]).contains(address) || span(self.map.module[0]).contains(address)
    }

    pub fn is_modules(&self, address: u64) -> bool {
        self.map.module.into_iter().any(|part| span(part).contains(address))
    }

    /// Reads a value at a kernel address. Bytes that are not watched read as zero.
    pub fn get<T: FromBytes + IntoBytes>(&self, bus: &impl Bus, address: u64) -> T {
        let (mut value, wanted) = (T::new_zeroed(), Span::new(address, size_of::<T>() as u64));
        for run in &self.runs {
            let start = wanted.start.max(run.mapped_at);
            let end = wanted.end.min(run.mapped_at + run.pages.len());
            if start < end {
                let place = (start - address) as usize..(end - address) as usize;
                bus.read(
                    run.pages.start + (start - run.mapped_at),
                    &mut value.as_mut_bytes()[place],
                );
            }
            if wanted == (Span { start, end }) {
                break;
            }
        }
        value
    }

    /// The symbol that a watched address lies in.
    pub fn symbol(&self, bus: &impl Bus, address: u64) -> Option<Symbol> {
        if self.is_modules(address) {
            let [start, end] = self.map.module[3];
            let all = (start..end).step_by(size_of::<Symbol>()).take(1024);
            return all
                .map(|at| self.get(bus, at))
                .find(|one: &Symbol| span(one.bounds).contains(address));
        }
        self.map.kernel.into_iter().find(|&part| span(part).contains(address))?;
        let Kallsyms { num_syms, offsets, relative_base, .. } = self.map.kallsyms;
        let start_of = |index: u64| {
            let place = offsets.wrapping_add(4 * index);
            let base = if relative_base == 0 { place } else { self.get(bus, relative_base) };
            base.wrapping_add_signed(self.get::<i32>(bus, place).into())
        };
        let count_before = |limit: u64| {
            let (mut low, mut high) = (0, self.get::<u32>(bus, num_syms).into());
            while low < high {
                let middle = u64::midpoint(low, high);
                (low, high) =
                    if start_of(middle) < limit { (middle + 1, high) } else { (low, middle) };
            }
            low
        };
        let start = start_of(count_before(address + 1).checked_sub(1)?);
        // Of the symbols at one address, the kernel sorts the best name first.
        Some(Symbol { bounds: [start, address + 1], name: self.name(bus, count_before(start)) })
    }

    /// Reads a symbol's name from kallsyms. Each name is a length and that many tokens, and every
    /// 256th has a marker.
    fn name(&self, bus: &impl Bus, index: u64) -> [u8; NAME_BYTES] {
        let Kallsyms { markers, names, token_index, token_table, .. } = self.map.kallsyms;
        let byte =
            |table: u64, offset: u64| u64::from(self.get::<u8>(bus, table.wrapping_add(offset)));
        let marker = u64::from(self.get::<u32>(bus, markers.wrapping_add(index / 256 * 4)));
        let tokens =
            (0..=index % 256).fold(marker..marker, |last, _| match byte(names, last.end) {
                len @ ..0x80 => last.end + 1..last.end + 1 + len,
                low => last.end + 2..last.end + 2 + (low - 0x80) + 0x80 * byte(names, last.end + 1),
            });
        let letters = tokens.flat_map(|at| {
            let start = self.get::<u16>(bus, token_index.wrapping_add(2 * byte(names, at)));
            (start.into()..).map(move |at| byte(token_table, at)).take_while(|&letter| letter != 0)
        });
        let mut name = [0; NAME_BYTES];
        // The first letter is the symbol's type.
        name.iter_mut().zip(letters.skip(1)).for_each(|(to, letter)| *to = letter as u8);
        name
    }
}

impl Run {
    /// Whether Linux's tables still lead to the page at this offset.
    pub fn is_mapped(self, hw: &impl Hardware, offset: u64) -> bool {
        hw.translate(Va(self.mapped_at + offset))
            .is_some_and(|at| at.0 == self.pages.start + offset)
    }
}

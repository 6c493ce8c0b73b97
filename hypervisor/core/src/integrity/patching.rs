//! Tells the kernel's own patching from any other write, by what is written where.
//!
//! Who writes says nothing: a rootkit can call the kernel's own function for patching.

use alloc::vec::Vec;

use hk_platform::Bus;

use super::kernel::{Kernel, span};

const NOP: u32 = 0xd503_201f;
/// `BRK #4`
const KPROBE: u32 = 0xd420_0080;
/// `MOV X9, X30`, with which each function that ftrace can trace starts.
const SAVE_LINK: u32 = 0xaa1e_03e9;
const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const DISTANCE: u32 = 0x03ff_ffff;

const MAX_KPROBES: usize = 4096;
/// A jump table is read this many entries at a time, up to 131,072 in all.
const ENTRIES: usize = 32;
const MAX_READS: u64 = 4096;

pub enum Verdict {
    /// The kernel's own patching, which sends no code anywhere new.
    Routine,
    /// The kernel's own patching, which puts a hook of this kind on a function.
    Hook(&'static str),
    /// Anything else, with its cause.
    Foreign(&'static str),
}

pub struct Patching {
    /// Where each breakpoint is, and what it replaced.
    pub kprobes: Vec<(u64, u32)>,
    /// Where the last jump label was found. The kernel patches those of one key in the table's order.
    last_read: u64,
}

impl Patching {
    pub fn new() -> Self {
        Self { kprobes: Vec::with_capacity(MAX_KPROBES), last_read: 0 }
    }

    /// Classifies an aligned write to code.
    pub fn classify(
        &mut self,
        bus: &impl Bus,
        kernel: &Kernel,
        at: u64,
        width: u8,
        [old, new]: [u64; 2],
    ) -> Verdict {
        // The two words before a traceable function point to its `ftrace_ops`. No instruction looks
        // like such a pointer.
        let is_pointer = |value: u64| value >> 52 == 0xfff;
        let is_entry = |at: u64| matches!(kernel.get(bus, at), SAVE_LINK | KPROBE);
        if width == 8
            && is_pointer(old)
            && is_pointer(new)
            && (is_entry(at + 8) || is_entry(at + 12))
        {
            return Verdict::Routine;
        }
        let (old, new, is_hook) = (old as u32, new as u32, |at| kernel.map.hooks.contains(&at));
        let swaps_within = |is_one: &dyn Fn(u32) -> bool| {
            [old, new].iter().all(|&word| word == NOP || is_one(word))
        };
        let pointer = at.saturating_sub(12) & !7;
        let has_pointer = is_pointer(kernel.get(bus, pointer));
        match (old, new) {
            _ if width != 4 => Verdict::Foreign("code"),
            // Root's tools can probe only those of the module's functions that ftrace knows.
            (_, KPROBE) if kernel.is_modules(at) && old != SAVE_LINK => Verdict::Foreign("code"),
            (_, KPROBE) => {
                if self.kprobes.len() < MAX_KPROBES {
                    self.kprobes.push((at, old));
                }
                Verdict::Hook("kprobe")
            }
            // A breakpoint that is not in the list was set before the watch began, or when the list
            // was full.
            (KPROBE, _) => match self.kprobes.iter().position(|&(place, _)| place == at) {
                Some(index) if self.kprobes.swap_remove(index).1 != new => Verdict::Foreign("code"),
                _ => Verdict::Routine,
            },
            _ if has_pointer
                && is_entry(at - 4)
                && swaps_within(&|word| word & !DISTANCE == BL) =>
            {
                match new {
                    NOP if is_hook(pointer + 8) => Verdict::Foreign("hook"),
                    NOP => Verdict::Routine,
                    _ => Verdict::Hook("ftrace"),
                }
            }
            _ => match self.jump_label(bus, kernel, at) {
                Some((jump, key)) if swaps_within(&|word| word == jump) => match is_hook(key) {
                    true => Verdict::Foreign("hook"),
                    false => Verdict::Routine,
                },
                _ => Verdict::Foreign("code"),
            },
        }
    }

    /// The one branch that the kernel's own table allows at this address, and its static key.
    fn jump_label(&mut self, bus: &impl Bus, kernel: &Kernel, at: u64) -> Option<(u32, u64)> {
        const READ_BYTES: u64 = 16 * ENTRIES as u64;
        let table = span(kernel.map.jump_tables[usize::from(kernel.is_modules(at))]);
        let (first, reads) = (self.last_read, table.len().div_ceil(READ_BYTES).min(MAX_READS));
        (0..reads).find_map(|count| {
            self.last_read = (first + count) % reads;
            let start = table.start + self.last_read * READ_BYTES;
            // An entry has the distances from its own members to the site, the target and the key.
            let entries: [[i32; 4]; ENTRIES] = kernel.get(bus, start);
            let mut places = (start..table.end).step_by(16).zip(&entries);
            let (place, &[code, target, key, _]) =
                places.find(|(place, entry)| place.wrapping_add_signed(entry[0].into()) == at)?;
            let distance = (i64::from(target) + 4 - i64::from(code)) >> 2;
            // The key's two lowest bits are flags.
            Some((
                B | distance as u32 & DISTANCE,
                place.wrapping_add_signed(8 + i64::from(key & !3)),
            ))
        })
    }
}

//! The instructions of arm64 that change the flow of control, as the agent finds them, the module
//! follows them and `hkctl` checks them.

use core::ops::Range;

/// Distances are in bytes, from the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Call { distance: i32 },
    IndirectCall { register: usize },
    Return { register: usize },
    IndirectJump { register: usize },
    Jump { distance: i32 },
    Conditional { distance: i32, test: Test },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// The condition code of a `B.cond`.
    Flags(u32),
    /// Whether any of these bits is set must be as `wanted`.
    Bits { register: usize, mask: u64, wanted: bool },
}

impl Branch {
    pub fn decode(word: u32) -> Option<Self> {
        let distance = |low: u32, bits: u32| (word << (32 - low - bits)) as i32 >> (32 - bits) << 2;
        let register = (word >> 5 & 31) as usize;
        let bits =
            |mask| Test::Bits { register: (word & 31) as usize, mask, wanted: word >> 24 & 1 != 0 };
        let is = |mask: u32, value: u32| word & mask == value;
        Some(match word & 0xffff_fc1f {
            0xd63f_0000 => Self::IndirectCall { register },
            0xd65f_0000 => Self::Return { register },
            0xd61f_0000 => Self::IndirectJump { register },
            _ if is(0xfc00_0000, 0x9400_0000) => Self::Call { distance: distance(0, 26) },
            _ if is(0xfc00_0000, 0x1400_0000) => Self::Jump { distance: distance(0, 26) },
            _ if is(0xff00_0010, 0x5400_0000) => {
                Self::Conditional { distance: distance(5, 19), test: Test::Flags(word & 15) }
            }
            // `CBZ` and `CBNZ`
            _ if is(0x7e00_0000, 0x3400_0000) => {
                let mask = if word >> 31 == 1 { u64::MAX } else { u32::MAX.into() };
                Self::Conditional { distance: distance(5, 19), test: bits(mask) }
            }
            // `TBZ` and `TBNZ`
            _ if is(0x7e00_0000, 0x3600_0000) => {
                let bit = word >> 31 << 5 | word >> 19 & 31;
                Self::Conditional { distance: distance(5, 14), test: bits(1 << bit) }
            }
            _ => return None,
        })
    }
}

impl Test {
    /// Whether the branch is taken. `state` is `PSTATE`, and `read` gives a general register.
    pub fn holds(self, state: u64, read: impl FnOnce(usize) -> u64) -> bool {
        match self {
            Self::Bits { register, mask, wanted } => (read(register) & mask != 0) == wanted,
            Self::Flags(code) => {
                let [n, z, c, v] = [31, 30, 29, 28].map(|bit| state >> bit & 1 != 0);
                // The lowest bit inverts each condition but "always".
                let conditions = [z, c, n, v, c && !z, n == v, n == v && !z];
                conditions.get(code as usize / 2).is_none_or(|&holds| holds != (code % 2 == 1))
            }
        }
    }
}

/// The addresses of each function that a section `.eh_frame` at this address describes.
pub fn functions(section: &[u8], address: u64) -> impl Iterator<Item = Range<u64>> {
    let word = |at: usize| section.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    let next = move |&at: &usize| word(at).filter(|&len| len != 0).map(|len| at + 4 + len as usize);
    // A record is its length, and then zero unless it is a function's. Compilers for arm64 give the
    // start as a distance from that field.
    core::iter::successors(Some(0), next).filter_map(move |at| {
        word(at + 4).filter(|&kind| kind != 0)?;
        let start =
            address.wrapping_add(at as u64 + 8).wrapping_add_signed((word(at + 8)? as i32).into());
        Some(start..start.saturating_add(word(at + 12)?.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are GNU as's.
    #[test]
    fn each_condition_is_taken_as_the_cpu_takes_it() {
        const Z: u64 = 1 << 30;
        const N_AND_V: u64 = 9 << 28;
        for (word, distance, state, value, is_taken) in [
            (0x5400_0040, 8, Z, 0, true),           // b.eq
            (0x54ff_ffe1, -4, Z, 0, false),         // b.ne
            (0x5400_004c, 8, N_AND_V, 0, true),     // b.gt
            (0x5400_004d, 8, N_AND_V | Z, 0, true), // b.le
            (0x5400_0048, 8, 0, 0, false),          // b.hi
            (0x5400_004f, 8, 0, 0, true),           // b.nv
            (0x3400_0043, 8, 0, 1 << 32, true),     // cbz w3
            (0xb400_0043, 8, 0, 1 << 32, false),    // cbz x3
            (0xb5ff_ffc3, -8, 0, 1, true),          // cbnz x3
            (0xb707_ffe3, -4, 0, 1 << 32, true),    // tbnz x3, #32
            (0x3628_0043, 8, 0, 1 << 5, false),     // tbz w3, #5
        ] {
            let Some(Branch::Conditional { distance: found, test }) = Branch::decode(word) else {
                panic!("{word:#x}");
            };
            let read = |register| if register == 3 { value } else { !value };
            assert_eq!((found, test.holds(state, read)), (distance, is_taken), "{word:#x}");
        }
    }
}

//! Writes LZ4's block format, which `lz4_flex` reads back.
//!
//! Records are dense already, and a general compressor spends most of its time on their many short
//! matches. This one looks only for matches of a whole word.
//! `docs/performance.md` compares it with `lz4_flex`.

const WORD: usize = size_of::<u64>();
/// A match mostly ends at a record's time, where no other starts.
const TIME_BYTES: usize = 2;
const TABLE_BITS: u32 = 13;

/// The format counts a match's length from this.
const SHORTEST_MATCH: usize = 4;
/// The format ends a block with so many literals. With a word before them, the last match also
/// starts as early as it must.
const LAST_LITERALS: usize = 5;
/// In a token, a length that goes on in more bytes.
const LONG: usize = 15;

/// Compresses `plain` into `out`, which has room for [`lz4_flex::block::get_maximum_output_size`],
/// and returns the block's length. The benchmark finds this function in a profile by its name.
#[inline(never)]
pub fn compress(plain: &[u8], out: &mut [u8]) -> usize {
    let searched = &plain[..plain.len().saturating_sub(LAST_LITERALS)];
    let mut block = Block { out, len: 0 };
    let (mut seen, mut done) = ([0; 1 << TABLE_BITS], 0);
    while let Some((mut end, distance)) = find_repeat(searched, done + TIME_BYTES, &mut seen) {
        let difference = |at: usize| {
            Some(word_at(searched, at)? ^ word_at(searched, at.wrapping_sub(distance.into()))?)
        };
        let before = difference(end.wrapping_sub(WORD)).map_or(0, |bits| bits.leading_zeros() / 8);
        let start = done.max(end - before as usize);
        loop {
            end += WORD;
            match difference(end) {
                Some(0) => {}
                Some(bits) => break end += bits.trailing_zeros() as usize / 8,
                None => break,
            }
        }
        block.sequence(&plain[done..], start - done, distance, end - start - SHORTEST_MATCH);
        done = end;
    }
    block.literals(&plain[done..], 0);
    block.len
}

/// The next word from `at` on that was seen before, and how far back. `seen` has, by hash, where
/// each word was last.
fn find_repeat(
    bytes: &[u8],
    mut at: usize,
    seen: &mut [u32; 1 << TABLE_BITS],
) -> Option<(usize, u16)> {
    loop {
        let word = word_at(bytes, at)?;
        let hash = word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TABLE_BITS);
        let last = core::mem::replace(&mut seen[hash as usize], at as u32) as usize;
        if word_at(bytes, last) == Some(word)
            && let Ok(distance @ 1..) = u16::try_from(at.wrapping_sub(last))
        {
            return Some((at, distance));
        }
        at = at.wrapping_add(1);
    }
}

fn word_at(bytes: &[u8], at: usize) -> Option<u64> {
    let last = bytes.len().checked_sub(WORD)?;
    (at <= last).then(|| u64::from_le_bytes(bytes[at..][..WORD].try_into().expect("it is a word")))
}

struct Block<'a> {
    out: &'a mut [u8],
    len: usize,
}

impl Block<'_> {
    /// The first `count` bytes of `rest`, and then a match of `extra` more than the shortest.
    fn sequence(&mut self, rest: &[u8], count: usize, distance: u16, extra: usize) {
        let room = self.out[self.len..].first_chunk_mut::<{ LONG + 3 }>();
        if let (Some(room), Some(bytes), ..LONG) = (room, rest.first_chunk::<16>(), count) {
            // A copy of a fixed size needs no call. What follows overwrites the excess.
            room[0] = token(count, extra);
            room[1..][..bytes.len()].copy_from_slice(bytes);
            room[1 + count..][..2].copy_from_slice(&distance.to_le_bytes());
            self.len += 3 + count;
        } else {
            self.literals(&rest[..count], extra);
            self.put(&distance.to_le_bytes());
        }
        self.rest_of_length(extra);
    }

    #[inline(always)]
    fn literals(&mut self, bytes: &[u8], extra: usize) {
        self.put(&[token(bytes.len(), extra)]);
        self.rest_of_length(bytes.len());
        self.put(bytes);
    }

    #[inline(always)]
    fn rest_of_length(&mut self, len: usize) {
        const STEP: usize = u8::MAX as usize;
        let Some(left) = len.checked_sub(LONG) else { return };
        if left >= STEP {
            self.out[self.len..][..left / STEP].fill(u8::MAX);
            self.len += left / STEP;
        }
        self.put(&[(left % STEP) as u8]);
    }

    fn put(&mut self, bytes: &[u8]) {
        self.out[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

fn token(literals: usize, extra: usize) -> u8 {
    (literals.min(LONG) << 4 | extra.min(LONG)) as u8
}

#[cfg(test)]
mod tests {
    use alloc::vec;
    use alloc::vec::Vec;

    use lz4_flex::block::{decompress_into, get_maximum_output_size};
    use proptest::collection::vec as list;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns the block.
    fn check(plain: &[u8]) -> Vec<u8> {
        let mut block = vec![0; get_maximum_output_size(plain.len())];
        let len = compress(plain, &mut block);
        block.truncate(len);
        let mut read = vec![0; plain.len()];
        assert_eq!(decompress_into(&block, &mut read).unwrap(), plain.len());
        assert_eq!(read, plain);
        assert!(block.ends_with(&plain[plain.len().saturating_sub(LAST_LITERALS)..]));
        block
    }

    #[test]
    fn a_run_of_any_length_reads_back() {
        (0..600).for_each(|len| drop(check(&vec![7; len])));
    }

    #[test]
    fn repeats_shrink_past_the_reach_of_a_match() {
        let line = |number| alloc::format!("GET /index.html?page={number} HTTP/1.0 200 1024\n");
        let plain = Vec::from_iter((0..5000).flat_map(|number| line(number).into_bytes()));
        assert!(plain.len() > 3 << u16::BITS && check(&plain).len() < plain.len() / 4);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_mix_of_repeats_reads_back(
            phrases in list(list(any::<u8>(), 0..300), 8),
            order in list((0..8usize, 1..300usize), 0..40),
        ) {
            let pieces = order.iter().map(|&(phrase, len)| phrases[phrase].iter().take(len));
            check(&Vec::from_iter(pieces.flatten().copied()));
        }
    }
}

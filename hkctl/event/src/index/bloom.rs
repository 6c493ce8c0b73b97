//! A Bloom filter: a set of hashes with false positives, but no false negatives.

const PROBES: u64 = 8;

/// The filter's bits. With no bytes, it matches everything.
#[derive(Default)]
pub(crate) struct Bloom(pub Vec<u8>);

impl Bloom {
    pub fn new(hashes: impl IntoIterator<Item = u64>, bytes: usize) -> Self {
        let mut bloom = Self(vec![0; bytes]);
        for hash in hashes.into_iter().filter(|_| bytes > 0) {
            bits(hash, bytes).for_each(|bit| bloom.0[bit / 8] |= 1 << (bit % 8));
        }
        bloom
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        self.0.is_empty()
            || bits(hash, self.0.len()).all(|bit| self.0[bit / 8] >> (bit % 8) & 1 != 0)
    }
}

#[inline]
fn bits(hash: u64, bytes: usize) -> impl Iterator<Item = usize> {
    (0..PROBES)
        .map(move |probe| ((u128::from(mix(hash, probe)) * (8 * bytes) as u128) >> 64) as usize)
}

/// Combines two hashes. Indexes on disk depend on this and on [`hash`], so neither can come from a
/// crate that may change it.
#[inline]
pub(crate) fn mix(left: u64, right: u64) -> u64 {
    let sum = left.wrapping_add(right.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let sum = (sum ^ sum >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let sum = (sum ^ sum >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    sum ^ sum >> 31
}

#[inline]
pub(crate) fn hash(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().map(|&word| u64::from_le_bytes(word)).chain([last]).fold(bytes.len() as u64, mix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_all_that_it_was_given_and_little_else() {
        let word = |number: u32| hash(format!("page-{number}.html").as_bytes());
        for bytes in [0, 1, 25_000] {
            let bloom = Bloom::new((0..10_000).map(word), bytes);
            assert!((0..10_000).all(|number| bloom.may_hold(word(number))));
            let wrong = (10_000..110_000).filter(|&number| bloom.may_hold(word(number))).count();
            assert!(bytes < 25_000 || wrong < 40, "{wrong}");
        }
    }
}

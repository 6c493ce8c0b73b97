//! The RFC 9162 Merkle tree over segment headers, and places in the log.

use alloc::vec::Vec;

use crate::{Codec, Error, Hash, sha256, structure};

/// No count or position in a log reaches this, so sums of them cannot overflow.
pub const MAX_COUNT: u64 = 1 << 62;

pub fn leaf_hash(data: &[u8]) -> Hash {
    sha256(&[&[0], data])
}

fn node_hash(left: &Hash, right: &Hash) -> Hash {
    sha256(&[&[1], left, right])
}

/// The roots of a tree's perfect subtrees, largest first: all that it takes to grow the tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn peaks(&self) -> &[Hash] {
        &self.peaks
    }

    pub fn push(&mut self, leaf: Hash) {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let merged = self.peaks.drain(kept..).rfold(leaf, |right, left| node_hash(&left, &right));
        self.peaks.push(merged);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        let root = self.peaks.iter().rev().copied().reduce(|right, left| node_hash(&left, &right));
        root.unwrap_or_else(|| sha256(&[]))
    }
}

impl Codec for Frontier {
    fn put(&self, out: &mut Vec<u8>) {
        self.size.put(out);
        self.peaks.iter().for_each(|peak| peak.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let size = u64::take(input)?;
        if size >= MAX_COUNT {
            return Err(Error::Malformed("a tree's size"));
        }
        let peaks = (0..size.count_ones()).map(|_| Hash::take(input)).collect::<Result<_, _>>()?;
        Ok(Self { size, peaks })
    }
}

structure! {
    /// A place between two entries, and a commitment to all before it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Mark {
        pub position: u64,
        /// The number of segments before it.
        pub size: u64,
        pub root: Hash,
        /// The leaf hash of the segment before it; zeros if there is none.
        pub last: Hash,
    }
}

structure! {
    /// A [`Mark`] with enough hashes to go on from it, when what came before is gone.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Anchor {
        pub position: u64,
        pub last: Hash,
        pub tree: Frontier,
    }
}

impl Anchor {
    pub fn mark(&self) -> Mark {
        let Self { position, last, ref tree } = *self;
        Mark { position, size: tree.size(), root: tree.root(), last }
    }
}

#[cfg(test)]
mod tests {
    use ct_merkle::InclusionProof;
    use ct_merkle::mem_backed_tree::MemoryBackedTree;

    use super::*;

    /// A frontier, smallest peak first, is the inclusion proof of the leaf that comes next.
    #[test]
    fn ct_merkle_agrees_on_roots_and_proofs() {
        let mut theirs = MemoryBackedTree::<sha2::Sha256, Vec<u8>>::new();
        let mut ours = Frontier::default();
        assert_eq!(theirs.root().as_bytes()[..], ours.root());
        for index in 0..300u64 {
            let leaf = index.to_le_bytes().repeat(index as usize % 5);
            let proof: Vec<u8> = ours.peaks.iter().rev().flatten().copied().collect();
            ours.push(leaf_hash(&leaf));
            theirs.push(leaf.clone());
            assert_eq!(theirs.root().as_bytes()[..], ours.root());
            assert_eq!(theirs.prove_inclusion(index as usize).as_bytes(), proof);
            theirs
                .root()
                .verify_inclusion(&leaf, index, &InclusionProof::from_bytes(proof))
                .unwrap();
        }
    }
}

//! RFC 9162 consistency proofs, made in one pass over the newer leaves.

use alloc::vec::Vec;

use crate::Hash;
use crate::tree::Frontier;

/// Proves that a tree grew from an older one. It needs none of the older one's leaves.
pub struct Prover {
    old: Frontier,
    /// The roots of the full subtrees to the right of the old tree, smallest first.
    right: Vec<Hash>,
    /// Where those end.
    reached: u64,
    growing: Frontier,
}

impl Prover {
    pub fn new(old: Frontier) -> Self {
        Self { reached: old.size(), old, right: Vec::new(), growing: Frontier::default() }
    }

    pub fn push(&mut self, leaf: Hash) {
        self.growing.push(leaf);
        // A subtree that starts at a leaf has as many leaves as that index's lowest bit says.
        if self.growing.size() == self.reached & self.reached.wrapping_neg() {
            self.reached += self.growing.size();
            self.right.push(core::mem::take(&mut self.growing).root());
        }
    }

    /// The old tree's smallest peak, and then that one's siblings on the way to the new root.
    pub fn finish(mut self) -> Vec<Hash> {
        let size = self.old.size();
        self.right.extend((self.growing.size() > 0).then(|| self.growing.root()));
        if size == 0 || self.right.is_empty() {
            return Vec::new();
        }
        let (mut left, mut right) = (self.old.peaks().iter().rev(), self.right.iter());
        // The verifier has a lone peak already, as the old root.
        let first = left.next().filter(|_| !size.is_power_of_two());
        let siblings = (size.trailing_zeros()..u64::BITS).filter_map(|level| {
            if (size - 1) >> level & 1 == 1 { left.next() } else { right.next() }
        });
        first.into_iter().chain(siblings).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use ct_merkle::mem_backed_tree::MemoryBackedTree;

    use super::*;
    use crate::tree::leaf_hash;

    #[test]
    fn ct_merkle_makes_the_same_proofs() {
        let mut theirs = MemoryBackedTree::<sha2::Sha256, Vec<u8>>::new();
        let (mut trees, mut leaves) = (Vec::from([Frontier::default()]), Vec::new());
        for size in 1..70 {
            theirs.push(Vec::from([size as u8]));
            leaves.push(leaf_hash(&[size as u8]));
            trees.push(trees[size - 1].clone());
            trees[size].push(leaves[size - 1]);
            for (old, tree) in trees.iter().enumerate() {
                let mut prover = Prover::new(tree.clone());
                leaves[old..].iter().for_each(|&leaf| prover.push(leaf));
                let expected = (old > 0).then(|| theirs.prove_consistency(size - old));
                let expected = expected.as_ref().map_or(&[][..], |proof| proof.as_bytes());
                assert_eq!(prover.finish().concat(), expected, "from {old} to {size}");
            }
        }
    }
}

//! A checkpoint's note with its cosignatures, and the consistency proof that may go before it.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ct_merkle::{ConsistencyProof, RootHash};
use hk_store::Hash;
use hk_store::checkpoint::Checkpoint;
use sha2::Sha256;

use crate::keyfile;
use crate::log::Log;

/// An RFC 9162 consistency proof, from the tree of `old` segments to a checkpoint's tree.
#[derive(Clone, Default)]
pub struct Proof {
    pub old: u64,
    pub hashes: Vec<Hash>,
}

impl Proof {
    fn parse(lines: &str) -> Option<Self> {
        let mut lines = lines.lines();
        let old = lines.next()?.strip_prefix("old ")?.parse().ok()?;
        let hashes = lines.map(|line| BASE64.decode(line).ok()?.try_into().ok());
        Some(Self { old, hashes: hashes.collect::<Option<_>>()? })
    }

    pub(super) fn leads(&self, old_root: &Hash, to: &Checkpoint) -> bool {
        let old = RootHash::<Sha256>::new((*old_root).into(), self.old);
        let new = RootHash::<Sha256>::new(to.mark.root.into(), to.mark.size);
        ConsistencyProof::try_from_bytes(self.hashes.concat())
            .and_then(|proof| new.verify_consistency(&old, &proof))
            .is_ok()
    }
}

/// A checkpoint with its signatures. With a proof, its text is the body of a witness's
/// `add-checkpoint` request.
#[derive(Clone)]
pub struct Cosigned {
    pub host: Hash,
    pub checkpoint: Checkpoint,
    /// The checkpoint's text, an empty line, and a line for each signature.
    pub note: String,
    pub proof: Option<Proof>,
}

impl Cosigned {
    /// Reads a file that `hkctl cosign` wrote. It checks no signature.
    pub fn read(path: &Path) -> Result<Self> {
        let text = keyfile::read_text(path)?;
        let read = || {
            let (proof, note) = match text.split_once("\n\n") {
                Some((proof, note)) if proof.starts_with("old ") => {
                    (Some(Proof::parse(proof).context("its proof is malformed")?), note)
                }
                _ => (None, text.as_str()),
            };
            let (host, checkpoint) = Checkpoint::from_note(note)?;
            anyhow::Ok(Self { host, checkpoint, note: note.into(), proof })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

impl fmt::Display for Cosigned {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Proof { old, hashes }) = &self.proof {
            writeln!(out, "old {old}")?;
            hashes.iter().try_for_each(|hash| writeln!(out, "{}", BASE64.encode(hash)))?;
            writeln!(out)?;
        }
        out.write_str(&self.note)
    }
}

impl Log {
    /// Where an archive keeps its newest cosigned checkpoint.
    pub fn cosigned_path(&self) -> Option<PathBuf> {
        Some(self.source.archive_path()?.join("cosigned"))
    }
}

#[cfg(test)]
mod tests {
    use hk_store::consistency::Prover;
    use hk_store::tree::{Frontier, Mark};

    use super::*;

    #[test]
    fn no_proof_leads_to_a_checkpoint_but_the_right_one() {
        let mut tree = Frontier::default();
        (0..5).for_each(|leaf| tree.push([leaf; 32]));
        let (old_root, mut prover) = (tree.root(), Prover::new(tree.clone()));
        for leaf in 5..11 {
            prover.push([leaf; 32]);
            tree.push([leaf; 32]);
        }
        let mark = Mark { position: 0, size: 11, root: tree.root(), last: [10; 32] };
        let checkpoint = Checkpoint { mark, epoch: 1, signature: [0; 64] };
        let right = prover.finish();
        for old in [0, 1, 4, 5, 8, 11, 12, 1 << 63, u64::MAX] {
            for len in 0..70 {
                let hashes = right.iter().copied().cycle().take(len).collect();
                let leads = Proof { old, hashes }.leads(&old_root, &checkpoint);
                assert_eq!(leads, (old, len) == (5, right.len()), "{len} hashes from {old}");
            }
        }
    }
}

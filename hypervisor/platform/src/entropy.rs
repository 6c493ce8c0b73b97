//! Randomness for the daemon and for Linux, from whatever the board has.

use sha2::{Digest, Sha256};

/// A generator whose seed is replaced at each draw, so that neither a draw nor the seed reveals an
/// earlier one.
pub struct Entropy([u8; 32]);

impl Entropy {
    pub fn new(sources: &[&[u8]]) -> Self {
        Self(sources.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
    }

    pub fn draw(&mut self) -> [u8; 32] {
        let derive = |purpose: u8| Self::new(&[&self.0, &[purpose]]).0;
        let (drawn, next) = (derive(0), derive(1));
        self.0 = next;
        drawn
    }
}

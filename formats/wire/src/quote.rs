//! A quote: the daemon's signed statement of what is running now, in answer to a nonce.

use alloc::vec::Vec;

use hk_store::checkpoint::Checkpoint;
use hk_store::keys::{PublicKey, SecretKey, Signature};
use hk_store::{Codec, Hash, structure};

use crate::{Machine, VERSION};

/// What the host's TLS key signs before the claims. What TLS itself signs starts with spaces, so
/// neither passes for the other.
const CONTEXT: &[u8] = b"hitchhiker quote";

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Claims {
        pub nonce: Hash,
        pub host: Hash,
        pub boot: u64,
        pub now: u64,
        pub machine: Machine,
        /// It covers all that was sealed when the nonce came, unless the disk has failed.
        pub checkpoint: Checkpoint,
        pub disk_failed: bool,
    }
}

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Quote {
        pub claims: Claims,
        pub signature: Signature,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadQuote {
    #[error("the report is not signed by this host")]
    Signature,
    #[error("the report answers another request: it was replayed")]
    Replayed,
}

impl Claims {
    pub fn sign(self, key: &SecretKey) -> Quote {
        Quote { signature: key.sign(&self.message()), claims: self }
    }

    fn message(&self) -> Vec<u8> {
        [CONTEXT, &[VERSION], &self.encode()].concat()
    }
}

impl Quote {
    pub fn check(self, key: &PublicKey, nonce: &Hash) -> Result<Claims, BadQuote> {
        key.verify(&self.claims.message(), &self.signature).map_err(|_| BadQuote::Signature)?;
        if self.claims.nonce == *nonce { Ok(self.claims) } else { Err(BadQuote::Replayed) }
    }
}

#[cfg(test)]
mod tests {
    use hk_store::keys::{Random, Secret};
    use hk_store::tree::Mark;

    use super::*;

    #[test]
    fn a_quote_holds_only_for_its_nonce_its_key_and_its_claims() {
        let mut random = Random::new(&Secret::new([1; 32]), &[]);
        let (key, other) = (random.key(), random.key());
        let mark = Mark { position: 4096, size: 1, root: [2; 32], last: [3; 32] };
        let claims = Claims {
            nonce: [4; 32],
            host: [5; 32],
            boot: 1,
            now: 6,
            machine: Machine::default(),
            checkpoint: Checkpoint::sign(&[5; 32], mark, 1, &key),
            disk_failed: false,
        };
        let quote = Quote::decode(&claims.sign(&key).encode()).unwrap();
        assert_eq!(quote.clone().check(&key.public(), &[4; 32]), Ok(claims));
        assert_eq!(quote.clone().check(&key.public(), &[7; 32]), Err(BadQuote::Replayed));
        assert_eq!(quote.clone().check(&other.public(), &[4; 32]), Err(BadQuote::Signature));
        let renewed = Quote { claims: Claims { nonce: [7; 32], ..claims }, ..quote };
        assert_eq!(renewed.check(&key.public(), &[7; 32]), Err(BadQuote::Signature));
    }
}

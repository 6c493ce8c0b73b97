//! Random numbers, and the key exchange that draws on them.

use alloc::boxed::Box;

use hmac::Mac;
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::{PublicKey, Sec1Point, SecretKey};
use rustls::crypto::{
    ActiveKeyExchange, GetRandomFailed, SecureRandom, SharedSecret, SupportedKxGroup,
};
use rustls::{Error, NamedGroup, PeerMisbehaved};
use spin::mutex::SpinMutex;
use zeroize::Zeroizing;

use crate::tls::digest::keyed;

/// The generator's state. rustls wants a `'static` generator, which is used only through an
/// endpoint, and making an endpoint mixes a seed in.
static STATE: SpinMutex<[u8; 32]> = SpinMutex::new([0; 32]);

fn derive(state: &[u8; 32], label: &[u8], input: &[u8]) -> [u8; 32] {
    keyed(state).chain_update(label).chain_update(input).finalize().into_bytes().into()
}

pub fn stir(seed: &[u8; 32]) {
    let mut state = STATE.lock();
    *state = derive(&state, b"stir", seed);
}

/// Draws 32 bytes. The state is replaced each time, so a later theft of it opens no earlier
/// session.
fn draw() -> Zeroizing<[u8; 32]> {
    let mut state = STATE.lock();
    let output = Zeroizing::new(derive(&state, b"draw", &[]));
    *state = derive(&state, b"next", &[]);
    output
}

#[derive(Debug)]
pub struct Generator;

impl SecureRandom for Generator {
    fn fill(&self, buffer: &mut [u8]) -> Result<(), GetRandomFailed> {
        for chunk in buffer.chunks_mut(32) {
            chunk.copy_from_slice(&draw()[..chunk.len()]);
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Secp256r1;

impl SupportedKxGroup for Secp256r1 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = loop {
            if let Ok(secret) = SecretKey::from_slice(&*draw()) {
                break secret;
            }
        };
        Ok(Box::new(Exchange { share: secret.public_key().to_sec1_point(false), secret }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp256r1
    }
}

struct Exchange {
    secret: SecretKey,
    share: Sec1Point,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer_share: &[u8]) -> Result<SharedSecret, Error> {
        // TLS 1.3 allows only the uncompressed form, which is as long as our own share.
        let peer = PublicKey::from_sec1_bytes(peer_share)
            .ok()
            .filter(|_| peer_share.len() == self.share.len())
            .ok_or(PeerMisbehaved::InvalidKeyShare)?;
        let shared = p256::ecdh::diffie_hellman(self.secret.to_nonzero_scalar(), peer.as_affine());
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        self.share.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp256r1
    }
}

//! A checkpoint: an epoch key's signature on the log so far.
//!
//! What is signed is the text of a C2SP `tlog-checkpoint`. The stream holds the same in binary.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::codec::take_tag;
use crate::keys::{PublicKey, SecretKey, Signature};
use crate::tree::{MAX_COUNT, Mark};
use crate::{Codec, Error, Hash, VERSION, structure};

pub(crate) const TAG: [u8; 4] = [b'H', b'K', b'C', VERSION];
const KEY_ID_BYTES: usize = 4;

pub const BYTES: usize = 156;

/// The most segments that follow the last checkpoint.
pub const MAX_UNSIGNED: u64 = 128;

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Checkpoint {
        /// The place in the log that is signed. Its position is the checkpoint's own.
        pub mark: Mark,
        /// The epoch of the last segment, whose key signs.
        pub epoch: u64,
        pub signature: Signature,
    }
}

impl Checkpoint {
    pub fn sign(host: &Hash, mark: Mark, epoch: u64, key: &SecretKey) -> Self {
        let unsigned = Self { mark, epoch, signature: [0; 64] };
        Self { signature: key.sign(unsigned.text(host).as_bytes()), ..unsigned }
    }

    pub fn verify(&self, host: &Hash, key: &PublicKey) -> Result<(), Error> {
        key.verify(self.text(host).as_bytes(), &self.signature)
    }

    /// Reads a checkpoint off the front of `input`.
    pub fn parse(mut input: &[u8]) -> Result<Self, Error> {
        take_tag(&mut input, TAG)?;
        Self::take(&mut input)?.within_limits()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&TAG[..], &self.encode()].concat()
    }

    /// The position of the next entry.
    pub fn end(&self) -> u64 {
        self.mark.position + BYTES as u64
    }

    /// The C2SP signed note. `key` is the one that signed.
    pub fn to_note(&self, host: &Hash, key: &PublicKey) -> Result<String, Error> {
        let signature = p256::ecdsa::Signature::from_slice(&self.signature);
        let der = signature.map_err(|_| Error::BadSignature)?.to_der();
        let line = BASE64.encode([&key.fingerprint()[..KEY_ID_BYTES], der.as_bytes()].concat());
        Ok(format!("{}\n\u{2014} {} {line}\n", self.text(host), origin(host)))
    }

    /// Reads a signed note, and returns the host that it names too. It checks no signature.
    pub fn from_note(note: &str) -> Result<(Hash, Self), Error> {
        let (host, checkpoint) = read_note(note).ok_or(Error::Malformed("a checkpoint's text"))?;
        Ok((host, checkpoint.within_limits()?))
    }

    fn within_limits(self) -> Result<Self, Error> {
        let sound = self.mark.position < MAX_COUNT && (1..MAX_COUNT).contains(&self.mark.size);
        if sound { Ok(self) } else { Err(Error::Malformed("a checkpoint's size")) }
    }

    /// What is signed.
    pub fn text(&self, host: &Hash) -> String {
        let Mark { position, size, root, last } = self.mark;
        let (root, last) = (BASE64.encode(root), BASE64.encode(last));
        let (origin, epoch) = (origin(host), self.epoch);
        format!("{origin}\n{size}\n{root}\nepoch {epoch}\nposition {position}\nlast {last}\n")
    }
}

/// The first line of a checkpoint, by which witnesses know the log.
pub fn origin(host: &Hash) -> String {
    format!("hitchhiker/{}", hex::encode(host))
}

fn read_note(note: &str) -> Option<(Hash, Checkpoint)> {
    let mut lines = note.lines();
    let mut field = |prefix: &str| lines.next()?.strip_prefix(prefix);
    let hash = |text: &str| Hash::try_from(BASE64.decode(text).ok()?).ok();

    let host = Hash::try_from(hex::decode(field("hitchhiker/")?).ok()?).ok()?;
    let size = field("")?.parse().ok()?;
    let root = hash(field("")?)?;
    let epoch = field("epoch ")?.parse().ok()?;
    let position = field("position ")?.parse().ok()?;
    let last = hash(field("last ")?)?;
    field("").filter(|blank| blank.is_empty())?;
    let signed = BASE64.decode(field(&format!("\u{2014} {} ", origin(&host)))?).ok()?;
    let signature = p256::ecdsa::Signature::from_der(signed.get(KEY_ID_BYTES..)?).ok()?;
    let mark = Mark { position, size, root, last };
    Some((host, Checkpoint { mark, epoch, signature: signature.to_bytes().into() }))
}

//! The Ed25519 keys of signed notes: a witness's, and the one by which a witness knows us.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hk_store::checkpoint::{self, Checkpoint};
use hk_store::{Hash, sha256};

use super::Cosigned;
use crate::admin::Admin;

const ED25519: u8 = 1;
const COSIGNATURE: u8 = 4;
const ML_DSA_COSIGNATURE: u8 = 6;
const SECOND: i64 = 1_000_000_000;

/// A signed note's id of a key. `material` is the key's type and its bytes.
fn key_id(name: &str, material: &[u8]) -> [u8; 4] {
    let hash = sha256(&[name.as_bytes(), b"\n", material]);
    std::array::from_fn(|index| hash[index])
}

fn signature_line(name: &str, signature: &[u8]) -> String {
    format!("\u{2014} {name} {}\n", BASE64.encode(signature))
}

/// Signs one host's checkpoints for witnesses, which need a key that never changes.
///
/// It proves nothing about a log. Only the epoch's own signature does.
pub struct Submitter {
    host: Hash,
    key: SigningKey,
}

impl Submitter {
    /// Derives the key from the admin folder's, so there is no further secret to keep.
    pub fn new(admin: &Admin, host: &Hash) -> Result<Self> {
        let seed = admin.identity()?.witness_seed(host);
        Ok(Self { host: *host, key: SigningKey::from_bytes(seed.expose()) })
    }

    fn material(&self) -> Vec<u8> {
        [&[ED25519][..], self.key.verifying_key().as_bytes()].concat()
    }

    /// The verifier key that a witness's operator needs. Its name is the log's origin.
    pub fn vkey(&self) -> String {
        let (name, material) = (checkpoint::origin(&self.host), self.material());
        format!("{name}+{}+{}", hex::encode(key_id(&name, &material)), BASE64.encode(material))
    }

    /// The signature line to add to the checkpoint's note.
    pub fn sign(&self, checkpoint: &Checkpoint) -> String {
        let name = checkpoint::origin(&self.host);
        let signature = self.key.sign(checkpoint.text(&self.host).as_bytes()).to_bytes();
        signature_line(&name, &[&key_id(&name, &self.material())[..], &signature].concat())
    }
}

/// A witness's verifier key: `NAME+ID+BASE64`.
#[derive(Clone)]
pub struct WitnessKey {
    name: String,
    id: [u8; 4],
    pub(super) key: VerifyingKey,
}

impl FromStr for WitnessKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = || {
            let (name, rest) = text.split_once('+').filter(|(name, _)| !name.is_empty())?;
            let (id, material) = rest.split_once('+')?;
            Some((name, hex::decode(id).ok()?, BASE64.decode(material).ok()?))
        };
        let (name, typed_id, material) = parts().context("a key has the form NAME+ID+BASE64")?;
        let id = key_id(name, &material);
        ensure!(typed_id == id, "the key does not match its id: copy it again");
        let key = match material.split_first() {
            Some((&COSIGNATURE, key)) => VerifyingKey::try_from(key).ok(),
            Some((&ML_DSA_COSIGNATURE, _)) => {
                bail!("ML-DSA is not supported: give the witness's Ed25519 key")
            }
            _ => None,
        };
        Ok(Self {
            name: name.into(),
            id,
            key: key.context("that is not a witness's cosigning key")?,
        })
    }
}

impl WitnessKey {
    /// This witness's line among `lines`, if there is one, and its time in Unix nanoseconds. It is
    /// an error if that line does not cosign the checkpoint of `note`.
    pub fn find(&self, lines: &str, note: &Cosigned) -> Result<Option<(String, i64)>> {
        let start = format!("\u{2014} {} ", self.name);
        let mut signatures =
            lines.lines().filter_map(|line| BASE64.decode(line.strip_prefix(&start)?.trim()).ok());
        let Some(signed) = signatures.find(|signed| signed.starts_with(&self.id)) else {
            return Ok(None);
        };
        let check = || {
            let (time, signature) = signed[self.id.len()..].split_first_chunk()?;
            let seconds = i64::try_from(u64::from_be_bytes(*time)).ok()?;
            let text = note.checkpoint.text(&note.host);
            let message = format!("cosignature/v1\ntime {seconds}\n{text}");
            let signature = Signature::from_slice(signature).ok()?;
            self.key.verify_strict(message.as_bytes(), &signature).ok()?;
            Some(seconds.saturating_mul(SECOND))
        };
        let time = check().context("its cosignature is wrong")?;
        Ok(Some((signature_line(&self.name, &signed), time)))
    }
}

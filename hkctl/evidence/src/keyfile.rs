//! Keys and checkpoints in files, in the forms that OpenSSL and C2SP tools read.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hk_store::checkpoint::Checkpoint;
use hk_store::keys::{Envelope, PublicKey, Random, Secret, SecretKey, Wrap};
use hk_store::{Codec, Error, Hash, structure};
use p256::ecdsa::{SigningKey, VerifyingKey};
use pkcs8::der::pem;
use pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, LineEnding};
use zeroize::Zeroizing;

use crate::files;

/// Names a file whose first line is the passphrase. Without it, the terminal is asked.
pub const PASSPHRASE_VARIABLE: &str = "HKCTL_PASSPHRASE_FILE";

/// A passphrase, which is wiped from memory when it is dropped.
pub type Passphrase = Zeroizing<String>;

/// A random number generator, seeded by the operating system.
pub fn random() -> Result<Random> {
    let mut seed = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *seed).context("the system gives no random numbers")?;
    Ok(Random::new(&Secret::new(*seed), &[]))
}

/// A public key as PEM text.
pub fn public_pem(key: &PublicKey) -> Result<String> {
    Ok(key.to_p256()?.to_public_key_pem(LineEnding::LF)?)
}

/// Reads a public key in PEM.
pub fn read_public(path: &Path) -> Result<PublicKey> {
    let key = VerifyingKey::from_public_key_pem(&read_text(path)?);
    let key = key.map_err(|_| anyhow!("{} is not a P-256 public key in PEM", path.display()))?;
    Ok(PublicKey::from_p256(&key))
}

/// Writes a public key in PEM.
pub fn write_public(path: &Path, key: &PublicKey) -> Result<()> {
    files::replace(path, public_pem(key)?.as_bytes(), files::PUBLIC)
}

/// Reads a PKCS #8 key, and asks for its passphrase if it has one.
pub fn read_secret(path: &Path) -> Result<SecretKey> {
    let (pem, name) = (&read_text(path)?, path.display());
    let key = if pem.starts_with("-----BEGIN ENCRYPTED PRIVATE KEY") {
        let passphrase = ask_passphrase(&format!("Passphrase for {name}: "))?;
        SigningKey::from_pkcs8_encrypted_pem(pem, passphrase.as_bytes())
            .map_err(|_| anyhow!("the passphrase for {name} is wrong"))
    } else {
        SigningKey::from_pkcs8_pem(pem)
            .map_err(|_| anyhow!("{name} is not a P-256 secret key in PKCS #8"))
    };
    key.map(SecretKey)
}

/// Writes a key with mode 0600. A passphrase protects it with scrypt and AES-256.
pub fn write_secret(path: &Path, key: &SecretKey, passphrase: Option<&Passphrase>) -> Result<()> {
    let pem = match passphrase {
        Some(passphrase) => key.0.to_pkcs8_encrypted_pem(passphrase.as_bytes(), LineEnding::LF)?,
        None => key.0.to_pkcs8_pem(LineEnding::LF)?,
    };
    files::replace(path, pem.as_bytes(), files::SECRET)
}

structure! {
    /// A secret key that is encrypted to another key, as an epoch's secret is to a member.
    pub(crate) struct WrappedKey {
        pub ephemeral: PublicKey,
        pub wrap: Wrap,
    }
}

impl WrappedKey {
    const LABEL: &str = "HITCHHIKER WRAPPED KEY";
    /// Epochs count from 1, so no epoch's secret is wrapped under the same key.
    const EPOCH: u64 = 0;

    pub fn write(path: &Path, key: &SecretKey, holder: &PublicKey) -> Result<()> {
        let ephemeral = random()?.key();
        let wrap = Envelope::to(holder, &ephemeral)?.wrap(Self::EPOCH, &key.to_secret());
        let bytes = Self { ephemeral: ephemeral.public(), wrap }.encode();
        let text = pem::encode_string(Self::LABEL, LineEnding::LF, &bytes)?;
        files::replace(path, text.as_bytes(), files::SECRET)
    }

    /// Returns `None` if the file holds another kind of key.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let text = read_text(path)?;
        if !text.starts_with(&format!("-----BEGIN {}", Self::LABEL)) {
            return Ok(None);
        }
        let bytes = pem::decode_vec(text.as_bytes()).ok();
        let key = bytes.and_then(|(_, bytes)| Self::decode(&bytes).ok());
        key.map(Some).with_context(|| format!("{} is damaged", path.display()))
    }

    pub fn open(&self, holder: &SecretKey) -> Result<SecretKey, Error> {
        SecretKey::from_secret(&Envelope::from(&self.ephemeral, holder)?.unwrap(&self.wrap)?)
    }
}

fn ask_passphrase(prompt: &str) -> Result<Passphrase> {
    match std::env::var_os(PASSPHRASE_VARIABLE) {
        Some(path) => read_passphrase(Path::new(&path)),
        None => rpassword::prompt_password(prompt).map(Zeroizing::new).with_context(|| {
            format!("there is no terminal to ask for a passphrase: set {PASSPHRASE_VARIABLE}")
        }),
    }
}

/// A passphrase to be set: from `file` or the variable's file, or else typed twice.
pub fn new_passphrase(file: Option<&Path>) -> Result<Passphrase> {
    let variable = std::env::var_os(PASSPHRASE_VARIABLE);
    let passphrase = match file.or(variable.as_deref().map(Path::new)) {
        Some(path) => read_passphrase(path)?,
        None => {
            let first = ask_passphrase("New passphrase: ")?;
            ensure!(first == ask_passphrase("Once more: ")?, "the two passphrases differ");
            first
        }
    };
    ensure!(!passphrase.is_empty(), "the passphrase is empty");
    // Nobody could type it again, as when its file is in UTF-16 or Latin-1.
    let is_stray = |it: char| (it.is_control() && it != '\t') || it == char::REPLACEMENT_CHARACTER;
    ensure!(!passphrase.contains(is_stray), "the passphrase is not one line of text in UTF-8");
    Ok(passphrase)
}

/// Its spaces count, and other bytes must keep opening the keys that they were given for.
fn read_passphrase(path: &Path) -> Result<Passphrase> {
    let bytes = Zeroizing::new(files::read_small(path)?);
    let text = Zeroizing::new(String::from_utf8_lossy(&bytes).into_owned());
    Ok(Zeroizing::new(
        text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().into(),
    ))
}

/// Reads a signed note, and returns the host that it names too.
pub fn read_checkpoint(path: &Path) -> Result<(Hash, Checkpoint)> {
    Checkpoint::from_note(&read_text(path)?)
        .with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn read_text(path: &Path) -> Result<Zeroizing<String>> {
    let bytes = Zeroizing::new(files::read_small(path)?);
    Ok(Zeroizing::new(hk_settings::text::pasted(&bytes)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn in_utf16(text: &str) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_key_is_the_same_however_it_was_pasted() {
        let (file, key) = (tempfile::NamedTempFile::new().unwrap(), random().unwrap().key());
        write_secret(file.path(), &key, None).unwrap();
        let pem = fs::read_to_string(file.path()).unwrap();
        let ends = ["\r\n", "\r", "  \n", "\n    "].map(|end| pem.replace('\n', end).into_bytes());
        for form in ends.into_iter().chain([format!("\u{feff}\n{pem}\n").into(), in_utf16(&pem)]) {
            fs::write(file.path(), form).unwrap();
            assert!(read_secret(file.path()).unwrap().public() == key.public());
        }
    }

    #[test]
    fn a_new_passphrase_is_one_that_can_be_typed_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            fs::write(file.path(), bytes).unwrap();
            new_passphrase(Some(file.path())).map(|passphrase| passphrase.to_string()).ok()
        };
        assert_eq!(read("\u{feff} café \r\nmore".as_bytes()).as_deref(), Some(" café "));
        for form in [&in_utf16("horse\n")[..], b"caf\xe9\n", b"horse\r", b"\n"] {
            assert_eq!(read(form), None);
        }
    }
}

//! EFI signature lists: what `PK`, `KEK`, `db` and `dbx` hold.

use anyhow::{Context, Result};
use hk_abi::signature_list::{self, Guid, SHA256, X509};
use x509_cert::der::Decode;

use crate::secure_boot::Digest;

/// A certificate or a digest in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    kind: Guid,
    pub data: Vec<u8>,
}

impl Entry {
    pub(crate) fn certificate(der: Vec<u8>) -> Self {
        Self { kind: X509, data: der }
    }

    pub(crate) fn digest(digest: Digest) -> Self {
        Self { kind: SHA256, data: digest.into() }
    }

    /// Its subject, if it is a certificate.
    pub fn subject(&self) -> Option<String> {
        let certificate = x509_cert::Certificate::from_der(&self.data).ok();
        let subject = certificate.map(|it| it.tbs_certificate().subject().to_string());
        (self.kind == X509).then(|| subject.unwrap_or("an unreadable certificate".into()))
    }
}

/// The entries of all the lists in a row.
pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>> {
    let entries: Vec<_> =
        signature_list::parse(bytes).context("this is not a whole EFI signature list")?;
    Ok(entries.into_iter().map(|(kind, data)| Entry { kind, data: data.into() }).collect())
}

pub(crate) fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for list in entries.chunk_by(|a, b| (a.kind, a.data.len()) == (b.kind, b.data.len())) {
        let data = Vec::from_iter(list.iter().map(|entry| &entry.data[..]));
        signature_list::encode(list[0].kind, &data, &mut bytes);
    }
    bytes
}

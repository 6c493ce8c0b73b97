//! EFI signature lists: what `PK`, `KEK`, `db` and `dbx` hold.

use anyhow::{Context, Result};
use x509_cert::der::Decode;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Digest;

/// As it lies in memory, where its first three fields are little-endian.
pub(crate) type Guid = [u8; 16];

/// From the hexadecimal digits of a GUID's usual spelling.
pub(crate) const fn guid(digits: u128) -> Guid {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = digits.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}

const X509: Guid = guid(0xa5c059a1_94e4_4aa7_87b5_ab155c2bf072);
const SHA256: Guid = guid(0xc1c41626_504c_4092_aca9_41f936934328);
/// It marks the entries that `hkctl` makes. Firmware gives it no meaning.
const OWNER: Guid = guid(0x6869746b_6868_4b65_8d72_5f6f776e6572);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    signature_type: Guid,
    list_size: U32,
    header_size: U32,
    signature_size: U32,
}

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

    /// Whom it names, if it is a certificate.
    pub fn subject(&self) -> Option<String> {
        let certificate = x509_cert::Certificate::from_der(&self.data).ok();
        let subject = certificate.map(|it| it.tbs_certificate().subject().to_string());
        (self.kind == X509).then(|| subject.unwrap_or("an unreadable certificate".into()))
    }
}

/// The entries of all the lists in a row.
pub fn parse(mut bytes: &[u8]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let list = Header::read_from_prefix(bytes).ok().and_then(|(header, _)| {
            let first = size_of::<Header>() + header.header_size.get() as usize;
            let list = bytes.split_off(..header.list_size.get() as usize)?.get(first..)?;
            let size = header.signature_size.get() as usize;
            let is_whole = size > size_of::<Guid>() && list.len().is_multiple_of(size);
            is_whole.then(|| (header.signature_type, list.chunks(size)))
        });
        let (kind, signatures) = list.context("this is not a whole EFI signature list")?;
        entries.extend(signatures.map(|it| Entry { kind, data: it[size_of::<Guid>()..].into() }));
    }
    Ok(entries)
}

pub(crate) fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for list in entries.chunk_by(|a, b| (a.kind, a.data.len()) == (b.kind, b.data.len())) {
        let size = (size_of::<Guid>() + list[0].data.len()) as u32;
        let header = Header {
            signature_type: list[0].kind,
            list_size: (size_of::<Header>() as u32 + size * list.len() as u32).into(),
            header_size: 0.into(),
            signature_size: size.into(),
        };
        bytes.extend(header.as_bytes());
        bytes.extend(list.iter().flat_map(|entry| OWNER.iter().chain(&entry.data)));
    }
    bytes
}

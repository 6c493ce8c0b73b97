//! Authenticode: the digest of a PE file, and the signature that is appended to it.

use std::mem::offset_of;

use anyhow::{Context, Result, ensure};
use cms::content_info::ContentInfo;
use cms::signed_data::{EncapsulatedContentInfo, SignedAttributes};
use object::LittleEndian;
use object::pe::{self, ImageDataDirectory, ImageNtHeaders64, ImageOptionalHeader64};
use object::read::pe::PeFile64;
use sha2::{Digest as _, Sha256};
use x509_cert::attr::Attribute;
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::db::{rfc5911, rfc5912};
use x509_cert::der::{Any, Encode, Tag};
use x509_cert::spki::ObjectIdentifier;

use crate::secure_boot::signer::algorithm;
use crate::secure_boot::{Digest, Signer};

const SPC_INDIRECT_DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.311.2.1.4");
const SPC_PE_IMAGE_DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.311.2.1.15");
/// An `SpcPeImageData` with no flags and an empty file name, which no verifier reads.
const NO_IMAGE_DATA: [u8; 11] = [0x30, 9, 0x03, 1, 0, 0xa0, 4, 0xa2, 2, 0x80, 0];
/// The revision of the structure `WIN_CERTIFICATE`.
pub(crate) const REVISION: u16 = 0x200;
const PKCS_SIGNED_DATA: u16 = 2;
const ALIGNMENT: usize = 8;

/// Where a PE file keeps what its digest covers, and what it leaves out.
struct Layout {
    checksum: usize,
    /// The directory entry that points at the signatures.
    directory: usize,
    header_bytes: usize,
    /// The offset and the length of each, in the file's order.
    sections: Vec<(usize, usize)>,
    signature_bytes: usize,
}

impl Layout {
    fn of(file: &[u8]) -> Result<Self> {
        let parsed = PeFile64::parse(file).context("this is not a 64-bit EFI program")?;
        let directories = parsed.data_directories();
        let signatures = directories.iter().nth(pe::IMAGE_DIRECTORY_ENTRY_SECURITY);
        let signatures = signatures.context("the program's header has no room for a signature")?;
        let headers = parsed.dos_header().nt_headers_offset() as usize;
        let sections = parsed.section_table().iter().map(|section| {
            let [offset, len] = [section.pointer_to_raw_data, section.size_of_raw_data];
            (offset.get(LittleEndian) as usize, len.get(LittleEndian) as usize)
        });
        let mut sections: Vec<_> = sections.filter(|&(_, len)| len > 0).collect();
        sections.sort_unstable();
        Ok(Self {
            checksum: headers
                + offset_of!(ImageNtHeaders64, optional_header)
                + offset_of!(ImageOptionalHeader64, check_sum),
            directory: headers
                + size_of::<ImageNtHeaders64>()
                + pe::IMAGE_DIRECTORY_ENTRY_SECURITY * size_of::<ImageDataDirectory>(),
            header_bytes: parsed.nt_headers().optional_header.size_of_headers.get(LittleEndian)
                as usize,
            sections,
            signature_bytes: signatures.size.get(LittleEndian) as usize,
        })
    }
}

/// The digest by which firmware knows an EFI program. It leaves out any signature.
pub fn digest(file: &[u8]) -> Result<Digest> {
    let Layout { checksum, directory, header_bytes, sections, signature_bytes } = Layout::of(file)?;
    let headers = [0..checksum, checksum + 4..directory, directory + 8..header_bytes];
    // The format finds what follows the sections by adding up their lengths.
    let hashed = header_bytes + sections.iter().map(|&(_, len)| len).sum::<usize>();
    let rest = hashed..file.len().saturating_sub(signature_bytes);
    let sections = sections.into_iter().map(|(offset, len)| offset..offset + len);
    let mut hash = Sha256::new();
    for range in headers.into_iter().chain(sections).chain([rest]) {
        hash.update(file.get(range).context("the program is shorter than its header says")?);
    }
    Ok(hash.finalize().into())
}

/// The digest that a program has or will have once it is signed, which is the one to revoke.
///
/// Signing first pads a program to a multiple of 8 bytes, and the digest covers that padding.
pub fn digest_once_signed(file: &[u8]) -> Result<Digest> {
    match Layout::of(file)?.signature_bytes {
        0 => digest(&padded(file)),
        _ => digest(file),
    }
}

fn padded(file: &[u8]) -> Vec<u8> {
    let mut padded = file.to_vec();
    padded.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    padded
}

/// The EFI program with a signature. The same program and key give the same bytes.
pub fn sign(file: &[u8], signer: &Signer) -> Result<Vec<u8>> {
    let layout = Layout::of(file)?;
    ensure!(layout.signature_bytes == 0, "the program is signed already");
    let mut signed = padded(file);
    let start = u32::try_from(signed.len())?;
    let signature = signature(digest(&signed)?, signer)?;
    let len = 8 + signature.len() as u32;
    signed.extend(len.to_le_bytes());
    signed.extend([REVISION, PKCS_SIGNED_DATA].map(u16::to_le_bytes).as_flattened());
    signed.extend(signature);
    signed.resize(signed.len().next_multiple_of(ALIGNMENT), 0);
    let entry = [start, len.next_multiple_of(ALIGNMENT as u32)].map(u32::to_le_bytes);
    signed[layout.directory..][..8].copy_from_slice(entry.as_flattened());
    Ok(signed)
}

fn signature(digest: Digest, signer: &Signer) -> Result<Vec<u8>> {
    let sequence = |fields: [Vec<u8>; 2]| Any::new(Tag::Sequence, fields.concat());
    let image = sequence([SPC_PE_IMAGE_DATA.to_der()?, NO_IMAGE_DATA.into()])?;
    let digest =
        sequence([algorithm(rfc5912::ID_SHA_256).to_der()?, OctetString::new(digest)?.to_der()?])?;
    let content = sequence([image.to_der()?, digest.to_der()?])?;

    let attribute = |oid, value: Any| anyhow::Ok(Attribute { oid, values: [value].try_into()? });
    // Unlike CMS, PKCS #7 leaves the content's tag and length out of its digest.
    let of_content = Any::new(Tag::OctetString, Sha256::digest(content.value()).to_vec())?;
    let attributes = SignedAttributes::try_from([
        attribute(rfc5911::ID_CONTENT_TYPE, Any::encode_from(&SPC_INDIRECT_DATA)?)?,
        attribute(rfc5911::ID_MESSAGE_DIGEST, of_content)?,
    ])?;
    let message = attributes.to_der()?;
    let content =
        EncapsulatedContentInfo { econtent_type: SPC_INDIRECT_DATA, econtent: Some(content) };
    let content = Any::encode_from(&signer.signed_data(content, Some(attributes), &message)?)?;
    Ok(ContentInfo { content_type: rfc5911::ID_SIGNED_DATA, content }.to_der()?)
}

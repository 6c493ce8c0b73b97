//! An RSA key with its self-signed certificate, and the PKCS #7 signatures that it makes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cms::cert::{CertificateChoices, IssuerAndSerialNumber};
use cms::content_info::CmsVersion;
use cms::signed_data::{
    CertificateSet, EncapsulatedContentInfo, SignedAttributes, SignedData, SignerIdentifier,
    SignerInfo, SignerInfos,
};
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use hk_evidence::files;
use rsa::PrivateKey;
use rsa::pkcs1v15::{Signature, SigningKey};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use rsa::signature::{Keypair, RandomizedSigner, SignatureEncoding};
use sha2::Sha256;
use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{self, Builder, CertificateBuilder};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::db::rfc5912;
use x509_cert::der::oid::db::rfc5912::ID_SHA_256;
use x509_cert::der::{Any, DecodePem, Encode, EncodePem};
use x509_cert::ext::pkix::{BasicConstraints, SubjectKeyIdentifier};
use x509_cert::ext::{Extension, ToExtension};
use x509_cert::name::Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{
    AlgorithmIdentifierOwned, ObjectIdentifier, SubjectPublicKeyInfo, SubjectPublicKeyInfoRef,
};
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate};
use zeroize::Zeroizing;

use crate::secure_boot::Variable;

/// How the subject of each certificate starts.
pub const OWNER_NAME: &str = "CN=Hitchhiker owner ";
/// The one size that UEFI obliges firmware to take.
const KEY_BITS: usize = 2048;

/// A key and its certificate.
pub struct Signer {
    key: SigningKey<Sha256>,
    certificate: Certificate,
}

/// A certificate that is its own authority, as firmware expects of those in its lists.
struct SelfSigned(Name);

impl BuilderProfile for SelfSigned {
    fn get_issuer(&self, subject: &Name) -> Name {
        subject.clone()
    }

    fn get_subject(&self) -> Name {
        self.0.clone()
    }

    fn build_extensions(
        &self,
        key: SubjectPublicKeyInfoRef<'_>,
        _: SubjectPublicKeyInfoRef<'_>,
        _: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        let authority = BasicConstraints { ca: true, path_len_constraint: None };
        let id = SubjectKeyIdentifier::try_from(key)?;
        Ok(vec![authority.to_extension(&self.0, &[])?, id.to_extension(&self.0, &[])?])
    }
}

impl Signer {
    /// Reads the key that signs EFI programs, `db.key`, from a folder of keys.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::read(folder, Variable::Db)
    }

    pub(crate) fn generate(variable: Variable) -> Result<Self> {
        let random = &mut UnwrapErr(SysRng);
        let key = SigningKey::new(PrivateKey::new(random, KEY_BITS)?);
        let builder = CertificateBuilder::new(
            SelfSigned(format!("{OWNER_NAME}{}", variable.name()).parse()?),
            SerialNumber::generate(random),
            Validity::new(Time::now()?, Time::INFINITY),
            SubjectPublicKeyInfo::from_key(&key.verifying_key())?,
        )?;
        Ok(Self { certificate: builder.build::<_, Signature>(&key)?, key })
    }

    pub(crate) fn read(folder: &Path, variable: Variable) -> Result<Self> {
        let [key_path, certificate_path] = ["key", "crt"].map(|kind| variable.file(folder, kind));
        let text = |path: &Path| {
            let bytes = Zeroizing::new(files::read_optional(path)?.with_context(|| {
                format!("there is no {}: `hkctl secure-boot keys` makes it", path.display())
            })?);
            anyhow::Ok(Zeroizing::new(hk_settings::text::pasted(&bytes)))
        };
        let key = PrivateKey::from_pkcs8_pem(&text(&key_path)?).ok().with_context(|| {
            format!("{} is not an RSA key in PKCS #8 with no passphrase", key_path.display())
        })?;
        let certificate = Certificate::from_pem(text(&certificate_path)?.as_bytes())
            .with_context(|| format!("{} is not a certificate", certificate_path.display()))?;
        let key = SigningKey::new(key);
        ensure!(
            *certificate.tbs_certificate().subject_public_key_info()
                == SubjectPublicKeyInfo::from_key(&key.verifying_key())?,
            "{} is not the key of {}",
            key_path.display(),
            certificate_path.display()
        );
        Ok(Self { key, certificate })
    }

    /// The certificate goes out in PEM for tools, and in DER for the firmware's menus.
    pub(crate) fn write(&self, folder: &Path, variable: Variable) -> Result<()> {
        let write =
            |kind, bytes: &[u8], mode| files::replace(&variable.file(folder, kind), bytes, mode);
        write("key", self.key.as_ref().to_pkcs8_pem(LineEnding::LF)?.as_bytes(), files::SECRET)?;
        write("crt", self.certificate.to_pem(LineEnding::LF)?.as_bytes(), files::PUBLIC)?;
        write("cer", &self.certificate()?, files::PUBLIC)
    }

    /// The certificate in DER.
    pub(crate) fn certificate(&self) -> Result<Vec<u8>> {
        Ok(self.certificate.to_der()?)
    }

    /// Signs `message`, which is the encoding of `attributes` if there are any.
    pub(crate) fn signed_data(
        &self,
        content: EncapsulatedContentInfo,
        attributes: Option<SignedAttributes>,
        message: &[u8],
    ) -> Result<SignedData> {
        let own = self.certificate.tbs_certificate();
        // The random numbers only blind the key: the signature does not depend on them.
        let signature = self.key.try_sign_with_rng(&mut SysRng, message)?;
        let signer = SignerInfo {
            version: CmsVersion::V1,
            sid: SignerIdentifier::IssuerAndSerialNumber(IssuerAndSerialNumber {
                issuer: own.issuer().clone(),
                serial_number: own.serial_number().clone(),
            }),
            digest_alg: algorithm(ID_SHA_256),
            signed_attrs: attributes,
            signature_algorithm: algorithm(rfc5912::RSA_ENCRYPTION),
            signature: OctetString::new(signature.to_vec())?,
            unsigned_attrs: None,
        };
        let certificate = CertificateChoices::Certificate(self.certificate.clone());
        Ok(SignedData {
            version: CmsVersion::V1,
            digest_algorithms: [algorithm(ID_SHA_256)].try_into()?,
            encap_content_info: content,
            certificates: Some(CertificateSet([certificate].try_into()?)),
            crls: None,
            signer_infos: SignerInfos([signer].try_into()?),
        })
    }
}

pub(crate) fn algorithm(oid: ObjectIdentifier) -> AlgorithmIdentifierOwned {
    AlgorithmIdentifierOwned { oid, parameters: Some(Any::null()) }
}

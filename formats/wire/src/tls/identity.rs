//! Proving our own key, and checking the peer's proof of its key.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use p256::ecdsa::signature::{Signer as _, Verifier as _};
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, Signer, SingleCertAndKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    SignatureAlgorithm, SignatureScheme,
};

use crate::tls::certificate;

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP256_SHA256;

pub fn present(key: &SigningKey) -> Arc<SingleCertAndKey> {
    let chain = vec![certificate::for_key(key).into()];
    Arc::new(CertifiedKey::new(chain, Arc::new(OwnKey(key.clone()))).into())
}

#[derive(Clone, Debug)]
struct OwnKey(SigningKey);

impl rustls::sign::SigningKey for OwnKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for OwnKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: Signature = self.0.sign(message);
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}

fn key_of(certificate: &CertificateDer<'_>) -> Result<VerifyingKey, Error> {
    Ok(certificate::key_of(certificate).ok_or(CertificateError::BadEncoding)?)
}

/// The part that both of rustls's verifier traits have.
macro_rules! check_signatures {
    () => {
        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = key_of(certificate)?;
            let checked = Signature::from_der(signed.signature())
                .and_then(|signature| key.verify(message, &signature));
            match (signed.scheme, checked) {
                (SCHEME, Ok(())) => Ok(HandshakeSignatureValid::assertion()),
                _ => Err(CertificateError::BadSignature.into()),
            }
        }

        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SCHEME]
        }
    };
}

/// Accepts a server that holds one of these keys.
#[derive(Debug)]
pub struct Pinned(pub Vec<VerifyingKey>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.0.contains(&key_of(certificate)?) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    check_signatures!();
}

/// Makes a client prove that it holds the key that it shows.
#[derive(Debug)]
pub struct Proven;

impl ClientCertVerifier for Proven {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        key_of(certificate).map(|_| ClientCertVerified::assertion())
    }

    check_signatures!();
}

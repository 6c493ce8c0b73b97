//! The one cipher suite, `TLS_AES_128_GCM_SHA256`.

use alloc::boxed::Box;

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter,
    Nonce, OutboundOpaqueMessage, OutboundPlainMessage, PrefixedPayload, Tls13AeadAlgorithm,
    UnsupportedOperationError, make_tls13_aad,
};
use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::{
    CipherSuite, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion, Tls13CipherSuite,
};

use crate::tls::digest::Sha256;

const KEY_BYTES: usize = 16;
const TAG_BYTES: usize = 16;

pub static SUITE: Tls13CipherSuite = Tls13CipherSuite {
    common: CipherSuiteCommon {
        suite: CipherSuite::TLS13_AES_128_GCM_SHA256,
        hash_provider: &Sha256,
        // RFC 8446, section 5.5. rustls updates the keys before this many records.
        confidentiality_limit: 1 << 24,
    },
    hkdf_provider: &HkdfUsingHmac(&Sha256),
    aead_alg: &Algorithm,
    quic: None,
};

struct Algorithm;

impl Tls13AeadAlgorithm for Algorithm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        Direction::new(&key, iv)
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        Direction::new(&key, iv)
    }

    fn key_len(&self) -> usize {
        KEY_BYTES
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

struct Direction {
    cipher: Aes128Gcm,
    iv: Iv,
}

impl Direction {
    fn new(key: &AeadKey, iv: Iv) -> Box<Self> {
        let cipher = Aes128Gcm::new_from_slice(key.as_ref()).expect("rustls honours key_len");
        Box::new(Self { cipher, iv })
    }

    fn nonce(&self, sequence: u64) -> [u8; 12] {
        Nonce::new(&self.iv, sequence).0
    }
}

impl MessageEncrypter for Direction {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        sequence: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let len = self.encrypted_payload_len(message.payload.len());
        let mut payload = PrefixedPayload::with_capacity(len);
        payload.extend_from_chunks(&message.payload);
        payload.extend_from_slice(&[message.typ.into()]);
        let (nonce, header) = (self.nonce(sequence).into(), make_tls13_aad(len));
        let tag = (self.cipher.encrypt_inout_detached(&nonce, &header, payload.as_mut().into()))
            .map_err(|_| Error::EncryptError)?;
        payload.extend_from_slice(&tag);
        // On the outside, every TLS 1.3 record claims to be TLS 1.2 data.
        let (kind, version) = (ContentType::ApplicationData, ProtocolVersion::TLSv1_2);
        Ok(OutboundOpaqueMessage::new(kind, version, payload))
    }

    fn encrypted_payload_len(&self, plain_len: usize) -> usize {
        plain_len + size_of::<u8>() + TAG_BYTES
    }
}

impl MessageDecrypter for Direction {
    fn decrypt<'a>(
        &mut self,
        mut message: InboundOpaqueMessage<'a>,
        sequence: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let (nonce, header) = (self.nonce(sequence).into(), make_tls13_aad(message.payload.len()));
        let (body, tag) =
            message.payload.split_last_chunk_mut::<TAG_BYTES>().ok_or(Error::DecryptError)?;
        let len = body.len();
        (self.cipher.decrypt_inout_detached(&nonce, &header, body.into(), &(*tag).into()))
            .map_err(|_| Error::DecryptError)?;
        message.payload.truncate(len);
        message.into_tls13_unpadded_message()
    }
}

//! The least X.509 that carries a key. Raw public keys would do, but OpenSSL 3.0 lacks them.

use alloc::vec::Vec;

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const UTF8_STRING: u8 = 0x0C;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const EXPLICIT_VERSION: u8 = 0xA0;

const COMMON_NAME: &[u8] = b"\x06\x03\x55\x04\x03";
const ECDSA_WITH_SHA256: &[u8] = b"\x30\x0A\x06\x08\x2A\x86\x48\xCE\x3D\x04\x03\x02";
const P256_KEY: &[u8] =
    b"\x30\x13\x06\x07\x2A\x86\x48\xCE\x3D\x02\x01\x06\x08\x2A\x86\x48\xCE\x3D\x03\x01\x07";

fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let header: &[u8] = match (body.len() as u16).to_be_bytes() {
        [0, short @ ..=0x7F] => &[tag, short],
        [0, low] => &[tag, 0x81, low],
        [high, low] => &[tag, 0x82, high, low],
    };
    [header, &body].concat()
}

/// A self-signed certificate that never expires.
pub fn for_key(key: &SigningKey) -> Vec<u8> {
    let attribute = element(SEQUENCE, &[COMMON_NAME, &element(UTF8_STRING, &[b"hitchhiker"])]);
    let name = element(SEQUENCE, &[&element(SET, &[&attribute])]);
    let from = element(UTC_TIME, &[b"700101000000Z"]);
    let until = element(GENERALIZED_TIME, &[b"99991231235959Z"]);
    let point = element(BIT_STRING, &[&[0], key.verifying_key().to_sec1_point(false).as_bytes()]);
    let serial = element(INTEGER, &[&[1]]);
    let validity = element(SEQUENCE, &[&from, &until]);
    let key_info = element(SEQUENCE, &[P256_KEY, &point]);
    let body = element(SEQUENCE, &[&serial, ECDSA_WITH_SHA256, &name, &validity, &name, &key_info]);
    let signature: Signature = key.sign(&body);
    let signature = element(BIT_STRING, &[&[0], signature.to_der().as_bytes()]);
    element(SEQUENCE, &[&body, ECDSA_WITH_SHA256, &signature])
}

/// Takes an element with this tag off the front of `input`, and returns its body.
fn take<'a>(input: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    let (len, rest) = match input.strip_prefix(&[tag])? {
        [short @ ..=0x7F, rest @ ..] => (u16::from(*short), rest),
        [0x81, low, rest @ ..] => (u16::from(*low), rest),
        [0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
        _ => return None,
    };
    let (body, rest) = rest.split_at_checked(len.into())?;
    *input = rest;
    Some(body)
}

/// The subject's key, if it is a P-256 one. Nothing else in the certificate is believed.
pub fn key_of(mut certificate: &[u8]) -> Option<VerifyingKey> {
    let mut body = take(&mut take(&mut certificate, SEQUENCE)?, SEQUENCE)?;
    // The version is optional. Then come the serial, algorithm, issuer, validity and subject.
    take(&mut body, EXPLICIT_VERSION);
    for tag in [INTEGER, SEQUENCE, SEQUENCE, SEQUENCE, SEQUENCE] {
        take(&mut body, tag)?;
    }
    let mut key = take(&mut body, SEQUENCE)?.strip_prefix(P256_KEY)?;
    VerifyingKey::from_sec1_bytes(take(&mut key, BIT_STRING)?.strip_prefix(&[0])?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_changed_certificate_yields_another_key() {
        let key = SigningKey::from_slice(&[7; 32]).unwrap();
        let certificate = for_key(&key);
        assert_eq!(key_of(&certificate).as_ref(), Some(key.verifying_key()));
        for index in 0..certificate.len() {
            assert_eq!(key_of(&certificate[..index]), None);
            for bit in 0..8 {
                let mut changed = certificate.clone();
                changed[index] ^= 1 << bit;
                assert!(key_of(&changed).is_none_or(|found| found == *key.verifying_key()));
            }
        }
    }
}

//! The two ends, each configured once and used for many sessions.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use p256::ecdsa::{SigningKey, VerifyingKey};
use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{IpAddr, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::UnbufferedServerConnection;
use rustls::time_provider::TimeProvider;
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite};

use crate::identity::{self, Pinned, Proven};
use crate::session::{Error, Session, Side};
use crate::{cipher, random};

/// What rustls insists on having and pinned keys have no use for: a clock and a key parser.
#[derive(Debug)]
struct Unused;

impl TimeProvider for Unused {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::ZERO))
    }
}

impl KeyProvider for Unused {
    fn load_private_key(
        &self,
        _: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn rustls::sign::SigningKey>, rustls::Error> {
        Err(rustls::Error::General("keys are never loaded from DER".into()))
    }
}

fn provider(seed: &[u8; 32]) -> Arc<CryptoProvider> {
    random::stir(seed);
    Arc::new(CryptoProvider {
        cipher_suites: vec![SupportedCipherSuite::Tls13(&cipher::SUITE)],
        kx_groups: vec![&random::Secp256r1],
        signature_verification_algorithms: WebPkiSupportedAlgorithms { all: &[], mapping: &[] },
        secure_random: &random::Generator,
        key_provider: &Unused,
    })
}

/// The daemon's end. Every client must prove a key, and the caller must then judge
/// [`Session::peer`] before it heeds a byte. Judging after the proof means that a refusal can
/// name the key in the log: nobody can put another's name there by showing their certificate.
pub struct Server(Arc<ServerConfig>);

impl Server {
    /// `seed` is secret, and never the same twice.
    pub fn new(key: &SigningKey, seed: &[u8; 32]) -> Self {
        let mut config = ServerConfig::builder_with_details(provider(seed), Arc::new(Unused))
            .with_protocol_versions(&[&TLS13])
            .expect("the one suite is for TLS 1.3")
            .with_client_cert_verifier(Arc::new(Proven))
            .with_cert_resolver(identity::present(key));
        config.send_tls13_tickets = 0;
        Self(Arc::new(config))
    }

    pub fn accept(&self) -> Result<Session, Error> {
        Ok(Session::new(Side::Server(UnbufferedServerConnection::new(self.0.clone())?)))
    }
}

/// The administrator's end.
#[derive(Clone)]
pub struct Client(Arc<ClientConfig>);

impl Client {
    /// Talks only to a server that holds one of `hosts`. `seed` is as for a [`Server`].
    pub fn new(key: &SigningKey, hosts: Vec<VerifyingKey>, seed: &[u8; 32]) -> Self {
        let mut config = ClientConfig::builder_with_details(provider(seed), Arc::new(Unused))
            .with_protocol_versions(&[&TLS13])
            .expect("the one suite is for TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(hosts)))
            .with_client_cert_resolver(identity::present(key));
        config.resumption = Resumption::disabled();
        Self(Arc::new(config))
    }

    /// Starts a session, and appends its first bytes to `outgoing`.
    pub fn connect(&self, outgoing: &mut Vec<u8>) -> Result<Session, Error> {
        // An address, unlike a name, is not sent to the server.
        let name = ServerName::IpAddress(IpAddr::V4([0; 4].into()));
        let connection = UnbufferedClientConnection::new(self.0.clone(), name)?;
        let mut session = Session::new(Side::Client(connection));
        session.receive(&[], outgoing)?;
        Ok(session)
    }
}

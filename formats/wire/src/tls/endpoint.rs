//! The two ends, each configured once and used for many sessions.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use p256::ecdsa::{SigningKey, VerifyingKey};
use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{IpAddr, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::UnbufferedServerConnection;
use rustls::time_provider::TimeProvider;
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite};

use crate::tls::identity::{self, Pinned, Proven};
use crate::tls::session::{Error, Session, Side};
use crate::tls::{cipher, random};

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
    /// Makes a server that proves `key`. `seed` is secret, and never the same twice.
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
pub struct Client {
    config: Arc<ClientConfig>,
    wanted: ServerName<'static>,
}

const NAME_DIGITS: usize = 32;
const NAME_SUFFIX: &str = ".hitchhiker.invalid";

/// The name by which a client asks for the holder of this key, where many hosts share an address.
pub fn server_name(key: &VerifyingKey) -> String {
    let point = key.to_sec1_point(true);
    let digits = point.as_bytes()[1..=NAME_DIGITS / 2].iter().map(|byte| format!("{byte:02x}"));
    digits.chain([NAME_SUFFIX.into()]).collect()
}

/// The [`server_name`] in a client's first TLS record. It only chooses who answers, and the
/// handshake then proves that one's key.
pub fn asked_name(hello: &[u8]) -> Option<&str> {
    let mut names = hello.windows(NAME_DIGITS + NAME_SUFFIX.len());
    str::from_utf8(names.find(|name| name.ends_with(NAME_SUFFIX.as_bytes()))?).ok()
}

impl Client {
    /// Talks only to a server that holds one of `hosts`. `seed` is as for a [`Server`].
    pub fn new(key: &SigningKey, hosts: Vec<VerifyingKey>, seed: &[u8; 32]) -> Self {
        let wanted = match &hosts[..] {
            [only] => server_name(only).try_into().expect("it is a valid DNS name"),
            // An address, unlike a name, is not sent to the server.
            _ => ServerName::IpAddress(IpAddr::V4([0; 4].into())),
        };
        let mut config = ClientConfig::builder_with_details(provider(seed), Arc::new(Unused))
            .with_protocol_versions(&[&TLS13])
            .expect("the one suite is for TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(hosts)))
            .with_client_cert_resolver(identity::present(key));
        config.resumption = Resumption::disabled();
        Self { config: Arc::new(config), wanted }
    }

    /// Starts a session, and appends its first bytes to `outgoing`.
    pub fn connect(&self, outgoing: &mut Vec<u8>) -> Result<Session, Error> {
        let connection = UnbufferedClientConnection::new(self.config.clone(), self.wanted.clone())?;
        let mut session = Session::new(Side::Client(connection));
        session.receive(&[], outgoing)?;
        Ok(session)
    }
}

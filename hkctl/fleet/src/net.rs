//! TLS and HTTP to other people's servers, which show certificates and not pinned keys.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

/// How to authenticate a server, and ourselves to it. The files are in PEM.
#[derive(Clone, Default)]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A certificate to show, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let read = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!read.is_empty(), "{} has no certificate in PEM", path.display());
    Ok(read)
}

impl Tls {
    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        let Some(path) = &self.ca else {
            let system = rustls_native_certs::load_native_certs().certs;
            ensure!(!system.is_empty(), "this system trusts no authority: install ca-certificates");
            return Ok(system);
        };
        certificates(path)
    }

    /// A configuration for TLS connections.
    pub fn client(&self) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities()?);
        #[allow(deprecated, reason = "it only lacks post-quantum key exchange, as the manual says")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth().into());
        };
        let secret = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a key in {}", key.display()))?;
        let config = builder.with_client_auth_cert(certificates(chain)?, secret);
        let mismatch = || format!("{} is not the key of {}", key.display(), chain.display());
        Ok(config.with_context(mismatch)?.into())
    }

    /// An HTTP client for that URL's server. It follows no redirect, and no status is an error to
    /// it.
    pub fn agent(&self, url: &Uri, timeout: Duration) -> Result<ureq::Agent> {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("hkctl/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(timeout));
        if url.scheme_str() != Some("https") {
            // A proxy that the environment names for other purposes must not see records in clear.
            return Ok(config.proxy(None).build().new_agent());
        }
        // This refuses a wrong key with a message, where the HTTP client would panic.
        let provider = self.client()?.crypto_provider().clone();
        let convert = |all: Vec<CertificateDer<'_>>| {
            Vec::from_iter(all.iter().map(|der| Certificate::from_der(der).to_owned()))
        };
        let identity = self.identity.as_ref().map(|(chain, key)| {
            let key = PrivateKey::from_pem(&fs::read(key)?)?;
            anyhow::Ok(ClientCert::new_with_certs(&convert(certificates(chain)?), key))
        });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&convert(self.authorities()?)))
            .client_cert(identity.transpose()?);
        Ok(config.tls_config(tls.build()).build().new_agent())
    }
}

/// Reads an `http://` or `https://` URL. No error repeats it, since it may hold a token.
pub fn url(typed: &str) -> Result<Uri> {
    let is_web = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|h| !h.is_empty())
    };
    typed
        .trim()
        .parse()
        .ok()
        .filter(is_web)
        .ok_or(anyhow!("give a URL that starts with https:// or http://"))
}

/// The scheme, host and port, which are safe to show.
pub fn origin(url: &Uri) -> String {
    let (scheme, host) = (url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default());
    let port = url.port_u16().filter(|&port| port != if scheme == "https" { 443 } else { 80 });
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    format!("{scheme}://{}{port}", host.to_lowercase())
}

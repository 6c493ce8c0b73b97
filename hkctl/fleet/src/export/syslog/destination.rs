//! Where a syslog server is, as people write it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::str::FromStr;

use hk_settings::units::parse_endpoint;

const DEFAULT_PORT: u16 = 514;
const DEFAULT_TLS_PORT: u16 = 6514;

/// `tls://HOST[:PORT]`, `tcp://HOST[:PORT]`, `udp://HOST[:PORT]` or `unix:///PATH`.
/// A bare `HOST[:PORT]` is TCP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Tls(String),
    Tcp(String),
    Udp(String),
    Unix(PathBuf),
}

impl Destination {
    /// The one URL for all the ways to spell this destination. It looks up no name, since addresses
    /// change.
    pub fn canonical(&self) -> String {
        let plain = |address: &str| {
            let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
            let host = host.trim_matches(['[', ']', '.']).to_lowercase();
            let host = match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
                Ok(ip) if ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST => {
                    "localhost".into()
                }
                Ok(IpAddr::V6(ip)) => format!("[{ip}]"),
                Ok(ip) => ip.to_string(),
                Err(_) => host,
            };
            format!("{host}:{}", port.parse::<u16>().unwrap_or(DEFAULT_PORT))
        };
        match self {
            Self::Tls(address) => format!("tls://{}", plain(address)),
            Self::Tcp(address) => format!("tcp://{}", plain(address)),
            Self::Udp(address) => format!("udp://{}", plain(address)),
            Self::Unix(path) => {
                // The socket itself comes and goes with its server, so only its folder is resolved.
                let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
                let real = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
                format!("unix://{}", real.unwrap_or_else(|| path.components().collect()).display())
            }
        }
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = typed.split_once("://").unwrap_or(("tcp", typed));
        let (scheme, host) = (scheme.to_lowercase(), rest.trim_end_matches('/'));
        let port = if scheme == "tls" { DEFAULT_TLS_PORT } else { DEFAULT_PORT };
        let address = parse_endpoint(host, port).ok();
        match (scheme.as_str(), address) {
            ("tcp" | "unix", _) if rest.starts_with('/') => Ok(Self::Unix(rest.into())),
            ("tls", Some(address)) => Ok(Self::Tls(address)),
            ("tcp", Some(address)) => Ok(Self::Tcp(address)),
            ("udp", Some(address)) => Ok(Self::Udp(address)),
            _ => Err("give tls://HOST:PORT, tcp://HOST:PORT, udp://HOST:PORT or unix:///PATH"),
        }
    }
}

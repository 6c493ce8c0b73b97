//! Where a host is, as people write it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

const DEFAULT_PORT: u16 = 4242;

/// `[NAME=]ADDRESS[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// The host that must answer. Without it, the one that answered here before must.
    pub expected: Option<String>,
    /// An address or a DNS name, and a port.
    pub endpoint: String,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (expected, place) = match text.split_once('=') {
            Some((name, place)) => (Some(name.trim().into()), place.trim()),
            None => (None, text.trim()),
        };
        let bare = place.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(place);
        let endpoint = if let Ok(socket) = place.parse::<SocketAddr>() {
            socket.to_string()
        } else if let Ok(ip) = bare.parse::<IpAddr>() {
            SocketAddr::new(ip, DEFAULT_PORT).to_string()
        } else {
            let (name, port) = match place.split_once(':') {
                Some((name, port)) => {
                    (name, port.parse().with_context(|| format!("{port:?} is not a port"))?)
                }
                None => (place, DEFAULT_PORT),
            };
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
            ensure!(
                !name.is_empty() && name.bytes().all(allowed),
                "{text:?} is not an address: write [NAME=]ADDRESS[:PORT]"
            );
            format!("{name}:{port}")
        };
        Ok(Self { expected, endpoint })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.endpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_read() {
        for (text, expected, endpoint) in [
            ("192.0.2.1", None, "192.0.2.1:4242"),
            ("web=web.example:9", Some("web"), "web.example:9"),
            ("a@b = ::1", Some("a@b"), "[::1]:4242"),
            ("[::1]", None, "[::1]:4242"),
            ("[::1]:7", None, "[::1]:7"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.expected.as_deref(), &*address.endpoint), (expected, endpoint));
        }
        for text in ["", "web=", "web:", "web:65536", "two words", "https://web"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}

//! Where a host is, as people write it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result};
use hk_settings::units::parse_endpoint;

const DEFAULT_PORT: u16 = 4242;

/// A daemon's address, written `[NAME=]ADDRESS[:PORT]`.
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
        let endpoint = parse_endpoint(place, DEFAULT_PORT).map_err(Error::msg)?;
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

//! TLS 1.3 between pinned P-256 keys.
//!
//! There is one cipher suite, one group and one signature scheme, and no resumption. Certificates
//! only carry keys: their names, dates and issuers mean nothing. A [`Session`] does no I/O.

mod certificate;
mod cipher;
mod digest;
mod endpoint;
mod identity;
mod random;
mod session;

pub use endpoint::{Client, Server, asked_name, server_name};
pub use p256::ecdsa::{SigningKey, VerifyingKey};
pub use session::{Error, Session};

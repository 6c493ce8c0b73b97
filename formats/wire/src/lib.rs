//! The requests and replies between hkctl and the daemon, inside TLS.
//!
//! The daemon speaks first, with a [`Welcome`] or a refusal. Then the client sends one [`Request`]
//! at a time, and each gets one [`Reply`]. `docs/formats/wire.md` is the prose.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "tcp")]
extern crate std;

mod frame;
pub mod link;
mod message;
mod quote;
pub mod relay;
mod report;
#[cfg(feature = "tcp")]
pub mod tcp;
pub mod tls;

pub use frame::{Error, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, VERSION};
pub use message::{MAX_READ_BYTES, Reply, Request, Welcome};
pub use quote::{BadQuote, Claims, Measured, Quote};
pub use report::{Machine, Report};

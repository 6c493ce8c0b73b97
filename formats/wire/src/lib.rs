//! The protocols by which `hkctl` and hosts reach the daemon, and the TLS that carries them.
//!
//! The invariant: nothing here trusts a peer's bytes. Every message has a size limit, and only
//! `tcp` does any I/O, so the daemon uses the rest under the monitor.
//!
//! | Part | Between | Prose |
//! | --- | --- | --- |
//! | [`Request`], [`Reply`] | `hkctl` and the daemon | `docs/formats/wire.md` |
//! | [`link`] | A host and its external recorder | `docs/formats/link.md` |
//! | [`relay`] | The agent and the daemon, in shared pages | `docs/formats/wire.md` |
//!
//! With `hkctl` the daemon speaks first, with a [`Welcome`] or a refusal. Then the client sends one
//! [`Request`] at a time, and each gets one [`Reply`].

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
pub use quote::{BadQuote, Claims, Quote};
pub use report::{Machine, Measured, Report};

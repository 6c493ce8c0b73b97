//! Carries the manager's requests to the consumer, and its replies. It is all that the two share.
//!
//! They take turns, and each touches the message only in its own turn. So the consumer never waits,
//! wherever the manager is suspended. Nothing in a message points into either context's heap.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use hk_store::keys::Secret;
use hk_store::{Denied, Hash, Stream, structure};
use spin::mutex::SpinMutex;

/// The most bytes in a request's payload, and in a reply.
pub const MAX_BYTES: usize = 64 * 1024;

/// What the manager can ask. Replies are in the encoding of [`hk_store::Codec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Replies with an [`Identity`].
    Identity,
    /// Replies with the [`hk_store::roster::Roster`].
    Roster,
    /// Replies with the [`hk_store::Synced`].
    Status,
    /// Stores and signs all that is sealed, as far as the disk allows, and replies as `Status`
    /// does.
    Sync,
    /// Replies with up to `len` durable bytes of a stream: at least one, unless `len` is zero.
    Read { stream: Stream, offset: u64, len: u32 },
    /// Replies with the first entries from `from` to `until`, as [`hk_store::entry::skim`] gives
    /// them: none if the entry at `from` is damaged.
    Skim { from: u64, until: u64 },
    /// Carries out the [`hk_store::order::Order`] in the payload, and notes that in the log. The
    /// reply is empty, and comes when the order is durable.
    Order,
}

structure! {
    pub struct Identity {
        pub host: Hash,
        /// The host's TLS key, as a P-256 scalar.
        pub tls_key: Secret,
        /// A seed for a [`hk_store::keys::Random`]. It is never the same twice.
        pub seed: Secret,
    }
}

struct Message {
    request: Request,
    denied: Option<Denied>,
    len: usize,
    bytes: [u8; MAX_BYTES],
}

impl Message {
    fn fill(&mut self, bytes: &[u8]) {
        self.bytes[..bytes.len()].copy_from_slice(bytes);
        self.len = bytes.len();
    }

    fn content(&self) -> Vec<u8> {
        self.bytes[..self.len].to_vec()
    }
}

/// Room for one request or its reply.
pub struct Mailbox {
    consumers_turn: AtomicBool,
    /// Never contended. The lock only spares this module any `unsafe`.
    message: SpinMutex<Message>,
}

impl Default for Mailbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Mailbox {
    pub const fn new() -> Self {
        let message =
            Message { request: Request::Identity, denied: None, len: 0, bytes: [0; MAX_BYTES] };
        Self { consumers_turn: AtomicBool::new(false), message: SpinMutex::new(message) }
    }

    /// Sends the manager's request, and calls `wait` until the consumer has replied.
    pub fn call(
        &self,
        request: Request,
        payload: &[u8],
        mut wait: impl FnMut(),
    ) -> Result<Vec<u8>, Denied> {
        if payload.len() > MAX_BYTES {
            return Err(Denied::Malformed);
        }
        {
            let mut message = self.message.lock();
            message.request = request;
            message.fill(payload);
        }
        self.consumers_turn.store(true, Ordering::Release);
        while self.consumers_turn.load(Ordering::Acquire) {
            wait();
        }
        let message = self.message.lock();
        message.denied.map_or_else(|| Ok(message.content()), Err)
    }

    /// Gives the consumer the request that awaits a reply, and its payload.
    pub(crate) fn pending(&self) -> Option<(Request, Vec<u8>)> {
        self.consumers_turn.load(Ordering::Acquire).then(|| {
            let message = self.message.lock();
            (message.request, message.content())
        })
    }

    pub(crate) fn reply(&self, reply: Result<Vec<u8>, Denied>) {
        {
            let mut message = self.message.lock();
            message.denied = reply.as_ref().err().copied();
            message.fill(&reply.unwrap_or_default());
        }
        self.consumers_turn.store(false, Ordering::Release);
    }
}

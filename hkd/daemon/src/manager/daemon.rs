//! How the manager reaches the consumer and the machine.

use alloc::string::String;
use alloc::vec::Vec;

use hk_store::{Codec, Denied};
use hk_wire::Machine;

use crate::engine::mailbox;

/// What the manager needs of the program around it.
pub trait Daemon {
    /// Asks the consumer, and waits for its reply.
    fn call(&mut self, request: mailbox::Request, payload: &[u8]) -> Result<Vec<u8>, Denied>;

    /// Stages an [`hk_abi::note`], and returns whether there was room.
    fn note(&mut self, note: &[u8]) -> bool;

    /// Nanoseconds since the boot.
    fn now(&self) -> u64;

    fn machine(&self) -> Machine;

    /// The boot image's settings, as TOML.
    fn settings(&self) -> String;

    /// How much of both contexts' heaps is in use.
    fn heap_bytes(&self) -> u64;
}

/// Makes a request with no payload, and decodes the reply.
pub(super) fn ask<T: Codec>(
    daemon: &mut impl Daemon,
    request: mailbox::Request,
) -> Result<T, Denied> {
    T::decode(&daemon.call(request, &[])?).map_err(|_| Denied::Malformed)
}

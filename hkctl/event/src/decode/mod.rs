//! Joins sealed records into events.
//!
//! Each CPU's seals are parsed by a `lane`, which resolves its descriptions. `merge` puts the
//! lanes' fragments in order of time, and `join` makes one event of a call's, as `network` does of a
//! connection's. `store_order` then sorts the events; [`crate::scan`] uses the same parts on many
//! cores. All of Linux's bytes may be hostile: no input panics, costs unbounded memory, or changes
//! what an earlier seal says.

pub(crate) mod block;
pub(crate) mod call;
mod container;
pub(crate) mod decoder;
mod describe;
pub(crate) mod dns;
pub(crate) mod doubt;
pub(crate) mod focus;
pub(crate) mod fragment;
pub(crate) mod join;
mod lane;
mod lines;
mod login;
pub(crate) mod merge;
pub(crate) mod network;
pub(crate) mod paths;
mod reached;
pub(crate) mod read;
mod sockets;
mod standalone;
mod store_order;
mod structures;
mod subjects;
pub(crate) mod weight;

pub use join::Sieve;
pub use merge::Batch;
pub use read::{Tail, in_store_order};
pub use store_order::StoreOrder;
pub use weight::SizeCounter;

#[cfg(test)]
mod tests;

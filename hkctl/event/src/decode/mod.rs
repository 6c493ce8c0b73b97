//! Joins sealed records into events.
//!
//! Each CPU's seals are parsed by a `lane`, which resolves its descriptions. The `decoder` merges
//! the lanes by time, and `join` makes one event of a call's fragments, as
//! `network` does of a connection's. `time_order` or
//! `store_order` then sorts the events. All of Linux's bytes may be hostile: no input panics, costs
//! unbounded memory, or changes what an earlier seal says.

mod call;
mod container;
mod decoder;
mod describe;
mod dns;
mod doubt;
mod fragment;
mod join;
mod lane;
mod lines;
mod login;
mod network;
mod paths;
mod reached;
mod read;
mod sockets;
mod standalone;
mod store_order;
mod structures;
mod subjects;
mod time_order;
mod weight;

pub use decoder::Batch;
pub use join::Sieve;
pub use read::{Scope, Tail, in_store_order, in_time_order};
pub use store_order::StoreOrder;

#[cfg(test)]
mod tests;

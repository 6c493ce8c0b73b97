//! The records that Linux writes into the pool: their one writer and their one parser.
//! `docs/formats/record.md` is the prose. [`syscalls`] names the calls that records hold, and
//! [`collector`] has what the collector's own parts tell each other.
//!
//! A record is a tag byte, its fields, and the time since the record before. The invariant: the tag
//! is written last and the last field is never zero, so both ends of a whole record are bytes other
//! than zero.
//!
//! Each lane is a stream of its own, and needs a [`Parser`] of its own. Threads and files are
//! described in each lane on their first use in a generation.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "encoder")]
extern crate alloc;

mod address;
pub mod collector;
#[cfg(feature = "encoder")]
mod encode;
mod fields;
mod history;
mod layout;
mod parse;
mod records;
pub mod syscalls;
mod write;

pub use address::Address;
#[cfg(feature = "encoder")]
pub use encode::Encoder;
pub use fields::read::Error;
pub use fields::write::Sink;
pub use parse::Parser;
pub use records::*;
pub use write::Writer;

/// The first field of every [`Body::Start`].
pub const VERSION: u8 = 2;

/// The bits of a tag byte that hold the record's type.
pub const TAG_MASK: u8 = 0x3f;
/// In a tag byte: the record's optional [`Slot`] is there.
pub const TAG_FILE: u8 = 0x40;
/// In a tag byte: the call is 32-bit Arm's.
pub const TAG_ARM32: u8 = 0x80;

/// The most arguments that a call has.
pub const MAX_ARGS: usize = 6;
/// No [`Body::Enter`], [`Body::Exit`] or [`Body::Query`] is longer.
pub const MAX_CALL_BYTES: usize = 128;
/// How many calls' last arguments a lane remembers.
pub const HISTORY_SLOTS: usize = 256;

/// The longest piece of a [`Pieces`]. It keeps runs of zeros under `hk_abi::linux::END_ZEROS`.
pub const MAX_PIECE_BYTES: usize = 2000;
/// The limit on an exec's arguments, with their terminators. More is cut.
pub const MAX_ARGV_BYTES: usize = 160 * 1024;
/// The limit on an application's message. More is cut.
pub const MAX_MESSAGE_BYTES: usize = 128 * 1024;
/// The limit on a path. A longer one loses its start.
pub const MAX_PATH_BYTES: usize = 4096;
/// How much is kept of each datagram or write to a DNS server, and of each from one.
pub const MAX_DNS_BYTES: usize = 4096;
/// The limit on supplementary groups. More are left out.
pub const MAX_GROUPS: usize = 256;

/// A login id or a session that was never set, and the number of a call that has none.
pub const UNSET: u32 = u32::MAX;

const _: () = assert!(MAX_PIECE_BYTES < hk_abi::linux::END_ZEROS);

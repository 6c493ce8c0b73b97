//! A host's log as evidence: keys, disks, archives and bundles, and their verification.
//!
//! A [`Source`] gives a log's bytes, and a [`Log`] checks them against a [`Trust`]. The invariant:
//! nothing that a source says is believed. A segment counts as verified only if a chain of
//! signatures leads to it from the host's root key, and entries may be absent only where a signed
//! order accounts for them. Anything else is a [`Fault`].

#![forbid(unsafe_code)]

mod absence;
mod admin;
mod archive;
mod blocks;
mod bundle;
mod chain;
mod disk;
mod fault;
pub mod files;
pub mod index;
pub mod keyfile;
mod keyring;
mod ledger;
mod ledger_cache;
mod log;
mod orders;
pub mod provision;
mod reader;
mod source;
pub mod time;
mod verify;
mod walk;
pub mod witness;

pub use absence::{Absence, Deletion, Explanation};
pub use admin::{Admin, Host, is_called};
pub use archive::{Archive, Custody, Expiry, Hold, Mending, OldLedger};
pub use blocks::{Block, Blocks, Position};
pub use bundle::Bundle;
pub use disk::{Disk, Image};
pub use fault::{Fault, Flaw};
pub use ledger::{Decision, Ledger};
pub use log::{Log, Trust};
pub use orders::Cut;
pub use reader::{Encrypted, Reader, Segment, Selection};
pub use source::{Contents, Medium, Source};
pub use verify::{End, Report, Rollback};

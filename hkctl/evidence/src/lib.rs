//! Keys, disks, archives and bundles, and their verification.
//!
//! A [`Source`] gives a log's bytes, and a [`Log`] checks them against what the reader trusts.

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
mod log;
mod orders;
pub mod provision;
mod reader;
mod source;
pub mod time;
mod verify;
mod voucher;
mod walk;
pub mod witness;

pub use absence::{Absence, Deletion, Excuse};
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

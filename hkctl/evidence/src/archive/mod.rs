//! An archive: hosts' ledgers and entries, byte for byte, on the administrator's side.
//!
//! `docs/formats/archive.md` has the layout. Only the head says how much of the other files counts,
//! and it is replaced last, so a writer that is killed leaves the archive as it was. The head can be
//! worked out again from the other files, so its loss loses nothing.

mod chunks;
mod custody;
mod head;
mod holds;
mod ledger_prune;
mod ledgers;
mod mend;
mod receipts;
mod retention;
mod source;
mod tombstones;

pub use custody::Custody;
pub use holds::Hold;
pub use ledger_prune::OldLedger;
pub use mend::Mending;
pub use retention::Expiry;
pub use source::Archive;

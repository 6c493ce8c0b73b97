//! Says whether a board can run Hitchhiker, and which promises would hold on it.
//!
//! The board is read and planned by the loader's own code, `hk-board`, so the two cannot disagree.

mod choice;
mod disks;
mod examine;
mod host;
mod limits;
mod report;
mod server;
mod suggest;
mod text;
mod tree;

pub use examine::{examine_host, examine_tree};
pub use report::{
    EXTERNAL_RECORDER, Limit, LogController, Report, Server, Supplier, Verdict, Withheld,
};
pub use server::{SecureBoot, Tpm, examine_server, is_server};

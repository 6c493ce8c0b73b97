//! The ledger's record with which each disk starts.

use alloc::string::String;

use crate::keys::PublicKey;
use crate::roster::Roster;
use crate::structure;
use crate::tree::Anchor;

structure! {
    /// The start of a disk: the host's first, or a replacement.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Genesis {
        pub root: PublicKey,
        pub name: String,
        /// The key of the daemon's end of TLS.
        pub tls: PublicKey,
        /// Signs the disk's first epoch.
        pub key: PublicKey,
        /// Just past the last checkpoint of the disk that this one replaces.
        pub start: Anchor,
        pub roster: Roster,
    }
}

//! The owner's Secure Boot keys, the files that enrol them, and signed EFI programs.
//!
//! Firmware keeps four lists. `db` says what may boot and `dbx` what may not. A change to either
//! must be signed by a key in `KEK`, and a change to that by the one key in `PK`.

mod authenticode;
mod drivers;
mod folder;
pub mod list;
mod signed_write;
mod signer;
mod variable;

pub use self::authenticode::{digest, digest_once_signed, sign};
pub use self::drivers::driver_digests;
pub use self::folder::{create_keys, revoke, trust};
pub use self::signer::{OWNER_NAME, Signer};
pub use self::variable::Variable;

/// The SHA-256 by which firmware knows an EFI program.
pub type Digest = [u8; 32];

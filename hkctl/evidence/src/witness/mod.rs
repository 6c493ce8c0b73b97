//! Witnesses: other parties who cosign a checkpoint only if it extends all that they saw before.
//!
//! The formats are C2SP's `signed-note`, `tlog-checkpoint`, `tlog-cosignature` and `tlog-policy`.

mod cosigned;
mod keys;
mod policy;
mod prove;
mod requirement;

pub use self::cosigned::{Cosigned, Proof};
pub use self::keys::{Submitter, WitnessKey};
pub use self::policy::{Policy, Witness};
pub(crate) use self::requirement::Reached;
pub use self::requirement::{Requirement, Witnessed};

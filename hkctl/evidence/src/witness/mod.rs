//! Witnesses: other parties who cosign a checkpoint only if it extends all that they saw before.
//!
//! The formats are C2SP's `signed-note`, `tlog-checkpoint`, `tlog-cosignature` and `tlog-policy`.

mod cosigned;
mod demand;
mod keys;
mod policy;
mod prove;

pub use self::cosigned::{Cosigned, Proof};
pub(crate) use self::demand::Reached;
pub use self::demand::{Demand, Witnessed};
pub use self::keys::{Submitter, WitnessKey};
pub use self::policy::{Policy, Witness};

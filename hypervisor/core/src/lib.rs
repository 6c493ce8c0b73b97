//! The monitor's decisions, apart from the hardware: all that stays resident once Linux runs.
//!
//! The invariant: once a seal is accepted, Linux cannot read, change or stop its bytes, and they
//! reach the staging ring once and in order.
//!
//! [`start`] builds the parts from the loader's `Setup`. From then on each CPU runs Linux, and
//! gives every exit to the [`Dispatcher`]. Each part owns its state, and uses only those above it
//! here:
//!
//! | Part | Owns |
//! | --- | --- |
//! | `stage_2` | How pages leave Linux's reach |
//! | `sealer` | The lanes and the staging ring |
//! | `filter`, `iommu` | The devices through which Linux could reach past stage 2 |
//! | `deadline` | The timer that takes what Linux does not seal in time |
//! | `integrity` | The watch over the kernel's code |
//! | `daemon` | The daemon's contexts, and the log disk |
//! | `firmware` | The CPUs that are off, on a board with no PSCI |
//! | `hypercall`, `power` | Linux's calls to the monitor and to the firmware |
//!
//! All that touches the machine goes through [`hardware::Hardware`], so the same code runs on a
//! fake board in the tests. Nothing allocates after [`start`], and nothing that Linux does panics.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate self as hk_core;
#[cfg(test)]
extern crate std;

mod daemon;
mod deadline;
mod exit;
mod filter;
mod firmware;
pub mod hardware;
mod hypercall;
mod integrity;
#[cfg(test)]
#[path = "../tests/monitor/interleavings.rs"]
mod interleavings;
mod iommu;
mod power;
mod sealer;
mod stage_2;
mod start;
mod sync;
mod syndrome;
mod violation;

pub use crate::exit::{Dispatcher, Fault};
pub use crate::firmware::StrayCpu;
pub use crate::hardware::Protect;
pub use crate::stage_2::Stage2;
pub use crate::start::{NoLog, start};

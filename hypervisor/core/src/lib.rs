//! The monitor's decisions, apart from the hardware: all that stays resident once Linux runs.
//!
//! [`start`] builds the parts from the loader's `Setup`. From then on each CPU runs Linux, and gives
//! every exit to the [`Dispatcher`]. Each part owns its state, and uses only those above it here:
//!
//! | Part | Owns |
//! | --- | --- |
//! | `protect` | How pages leave Linux's reach |
//! | `recorder` | The lanes and the staging ring |
//! | `filter`, `iommu` | The devices through which Linux could reach past stage 2 |
//! | `watch` | The deadline |
//! | `integrity` | The watch over the kernel's code |
//! | `daemon` | The daemon's life and time, and the log disk |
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
mod protect;
mod recorder;
mod start;
mod sync;
mod syndrome;
mod violation;
mod watch;

pub use crate::exit::{Dispatcher, Fault};
pub use crate::firmware::StrayCpu;
pub use crate::protect::{Protect, Stage2};
pub use crate::start::{NoLog, start};

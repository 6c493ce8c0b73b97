//! Sigma rules over events. `docs/detect.md` lists the log sources and their fields.
//!
//! A [`Loader`] reads rules and compiles them together into [`Rules`]. A [`Detector`] runs those
//! over events, and a [`Folder`] makes one [`Alert`] of an alert's repeats.

mod alert;
mod auditd;
mod correlation;
mod detection;
mod detector;
mod fold;
mod index;
mod load;
mod operand;
mod pattern;
mod programs;
mod record;
mod rule;
mod source;
mod values;

pub use alert::Alert;
pub use detector::Detector;
pub use fold::Folder;
pub use load::Loader;
pub use rule::{Level, Rule, Rules, Skipped};

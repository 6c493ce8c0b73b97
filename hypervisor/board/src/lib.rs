//! What a board has, and who gets each part of it.
//!
//! A reader of the firmware's description, [`tree`] or [`acpi`], fills a [`Board`]. The invariant:
//! a [`Plan`] is a pure function of that and the settings. The loader carries the plan out and
//! `hkctl doctor` reports it, so the two cannot disagree.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod acpi;
mod board;
mod plan;
mod streams;
pub mod tree;

pub use hk_platform::Span;

pub use self::board::*;
pub use self::plan::{LogController, Plan, Promise, Promises, Refusal, Withheld, sizes};
pub use self::streams::StreamMatch;

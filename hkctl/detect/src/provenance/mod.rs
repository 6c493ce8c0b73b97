//! The process tree, the provenance graph and the report.
//!
//! A builder turns events into a [`Graph`] of processes, requests, files and connections, and drops
//! what can no longer matter. A [`Trace`] is the part of it that lies before and after one
//! [`Subject`], and an [`Inquiry`] reads a log for one.

mod action;
mod arena;
mod builder;
pub mod changes;
pub mod dot;
mod forget;
mod graph;
mod inquiry;
mod keep;
pub mod report;
mod requests;
mod steps;
mod subject;
pub mod text;
mod trace;
pub mod tree;

pub use builder::TooLarge;
pub use graph::{Graph, Stamp};
pub use inquiry::Inquiry;
pub use subject::Subject;
pub use trace::{Detail, Direction, Reach, Trace};

//! The process tree, the provenance graph and the report.
//!
//! A [`Builder`] turns events into a [`Graph`] of processes, files and connections. A [`Trace`] is
//! the part of it that lies before and after one [`Subject`].

mod action;
mod builder;
pub mod dot;
mod graph;
pub mod report;
mod subject;
pub mod text;
mod trace;
pub mod tree;

pub use builder::{Builder, TooLarge};
pub use graph::Graph;
pub use subject::Subject;
pub use trace::{Detail, Trace};

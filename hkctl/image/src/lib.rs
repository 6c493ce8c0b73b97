//! Boot images: assembly and signing.

#![forbid(unsafe_code)]

mod assemble;
pub mod fit;

pub use crate::assemble::Parts;

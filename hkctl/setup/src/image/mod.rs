//! Boot images: assembly and signing.

mod assemble;
pub mod fit;

pub use crate::image::assemble::Parts;

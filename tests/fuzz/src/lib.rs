//! What must hold for any input to each parser. `cargo xtask fuzz` looks for inputs that break it.
//!
//! Each module has a `check`, which panics on a finding, and valid inputs to start from. A finding
//! becomes a test beside the code that it broke.

#![forbid(unsafe_code)]

// Some of the parsers that are included by path are from crates with no `std`.
extern crate alloc;

pub mod acpi;
pub mod archive;
pub mod audit_rules;
pub mod bundle;
pub mod device_tree;
pub mod dns;
pub mod efi;
pub mod filter;
pub mod index;
pub mod its;
pub mod link;
pub mod policy;
pub mod program;
pub mod record;
pub mod relay;
mod released;
pub mod settings;
pub mod sigma;
pub mod store;
pub mod template;
pub mod tls;
pub mod wire;
pub mod witness;

use std::path::PathBuf;
use std::{env, fs};

use hk_store::Codec;

pub type Seeds = Vec<Vec<u8>>;

/// Writes the seeds into libFuzzer's corpus, which is the first folder on its command line.
pub fn sow(seeds: Seeds) {
    let Some(corpus) = env::args_os().map(PathBuf::from).find(|path| path.is_dir()) else { return };
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("cannot write the corpus");
    }
}

/// Whatever is read would have been written with the same bytes, so a signature covers one meaning.
fn decoded<T: Codec>(bytes: &[u8]) -> Option<T> {
    T::decode(bytes).ok().inspect(|value| assert_eq!(value.encode(), bytes))
}

/// Whether a terminal would only show this, and find the ends of its lines where we put them.
fn is_harmless(output: &[u8]) -> bool {
    let is_unsafe = |character| character != '\n' && hk_event::text::is_unsafe(character);
    str::from_utf8(output).is_ok_and(|text| !text.contains(is_unsafe))
}

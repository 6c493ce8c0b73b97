//! The manual, held to the product. Nothing here boots a guest.
//!
//! The guides' commands run in the suites that have a log for them: see `investigate/manual.rs` and
//! `remote/manual.rs`. `hkctl`'s own tests parse every command that a page shows.

mod commands;
mod links;
mod reference;

//! Prepares a machine for the monitor: examines it, and makes its boot image and Secure Boot keys.
//!
//! The invariant: nothing here changes the machine or reads a log. Each part reads files, and gives
//! a report or a file.

#![forbid(unsafe_code)]

pub mod doctor;
pub mod image;
pub mod secure_boot;

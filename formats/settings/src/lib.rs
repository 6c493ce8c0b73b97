//! The settings file.

#![forbid(unsafe_code)]

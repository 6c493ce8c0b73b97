//! The client of a host's daemon.

#![forbid(unsafe_code)]

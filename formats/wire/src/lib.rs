//! The requests and replies between hkctl and the daemon.

#![no_std]
#![forbid(unsafe_code)]

//! TLS 1.3 between pinned P-256 keys.

#![no_std]
#![forbid(unsafe_code)]

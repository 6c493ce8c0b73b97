//! The daemon's manager: serves administrators over TLS.

#![no_std]
#![forbid(unsafe_code)]

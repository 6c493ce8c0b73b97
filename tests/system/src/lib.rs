//! Whole-system tests under QEMU.

#![forbid(unsafe_code)]

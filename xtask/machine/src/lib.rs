//! Builds the product and runs it under QEMU.

#![forbid(unsafe_code)]

//! The log on a disk: segments, epochs, checkpoints and tombstones.

#![no_std]
#![forbid(unsafe_code)]

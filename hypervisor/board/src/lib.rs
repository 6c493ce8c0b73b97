//! What a device tree says about a board.

#![no_std]
#![forbid(unsafe_code)]

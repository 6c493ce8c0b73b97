//! The monitor's decisions, apart from the hardware.

#![no_std]
#![forbid(unsafe_code)]

//! The system calls of arm64 and 32-bit Arm.

#![no_std]
#![forbid(unsafe_code)]

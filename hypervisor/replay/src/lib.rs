//! Drives a disk by replaying a template.

#![no_std]
#![forbid(unsafe_code)]

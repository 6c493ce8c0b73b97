//! A recorded disk driver.

#![no_std]
#![forbid(unsafe_code)]

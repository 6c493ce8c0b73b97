//! The records that Linux writes into the pool.

#![no_std]
#![forbid(unsafe_code)]

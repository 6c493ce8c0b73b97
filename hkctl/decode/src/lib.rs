//! Joins sealed records into events.

#![forbid(unsafe_code)]

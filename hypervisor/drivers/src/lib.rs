//! Turns recordings of Linux's disk drivers into templates.

#![forbid(unsafe_code)]

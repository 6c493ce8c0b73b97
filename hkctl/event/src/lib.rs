//! One thing that happened on a host, and its text and JSON.

#![forbid(unsafe_code)]

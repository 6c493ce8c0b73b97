//! Sigma rules over events.

#![forbid(unsafe_code)]

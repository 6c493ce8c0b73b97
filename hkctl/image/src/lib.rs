//! Boot images: assembly and signing.

#![forbid(unsafe_code)]

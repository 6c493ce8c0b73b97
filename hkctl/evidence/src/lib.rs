//! Keys, disks, archives and bundles, and their verification.

#![forbid(unsafe_code)]

//! The process tree, the provenance graph and the report.

#![forbid(unsafe_code)]

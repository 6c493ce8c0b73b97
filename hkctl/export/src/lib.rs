//! Events as Parquet, syslog and JSON Lines files.

#![forbid(unsafe_code)]

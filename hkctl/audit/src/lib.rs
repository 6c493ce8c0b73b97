//! Events as auditd writes them, and auditd's rules.

#![forbid(unsafe_code)]

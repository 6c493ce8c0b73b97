//! Filters, ordering and redaction of events.

#![forbid(unsafe_code)]

//! The places that events go to.

mod http;
mod json_lines;
mod otlp;
mod sink;
mod store;
pub mod syslog;
mod table;

pub use http::Webhook;
pub use json_lines::{JsonLines, Output};
pub use otlp::Otlp;
pub use sink::{Busy, Message, Refused, Sink};
pub use store::Store;
pub use syslog::Syslog;
pub(crate) use table::day;
pub use table::*;

//! One thing that happened on a host.
//!
//! [`decode`] makes events out of sealed records, and [`scan`] does so on all cores, with an archive's
//! [`index`]. [`search`] selects and redacts them, and [`text`], [`json`], [`schema`] and
//! [`audit`] print them.
//!
//! Whatever a host chose is [`Bytes`]: it may be any bytes, and only the writers here make it safe
//! to show.

#![forbid(unsafe_code)]

mod alarm;
pub mod audit;
mod change;
mod cursor;
pub mod decode;
mod digits;
mod event;
mod field;
pub mod index;
pub mod json;
mod name;
pub mod names;
pub mod parallel;
pub mod samples;
pub mod scan;
pub mod schema;
pub mod search;
pub mod text;
mod thread_pool;
mod time;
mod value;
mod visit;

pub use alarm::Alarm;
pub use change::{Change, Operation, Side};
pub use cursor::{BadCursor, Cursor};
pub use event::{Call, Event, File, Host, Outline, Process, Protocol, Socket};
pub use field::{Field, Key, Type};
pub use hk_abi::seal::{Kind, Origin};
pub use hk_record::syscalls::Abi;
pub use name::Name;
pub use thread_pool::ThreadPool;
pub use time::rfc3339;
pub use value::{BitNames, Bytes, Value, ValueRef, split_pair, write_ip};
pub use visit::Visitor;

//! An event as one line of JSON in our own schema, in Elastic's or in OCSF.
//!
//! The other two give some fields of the one table a place of their own. Every other field keeps
//! its name, in an object that comes first, so a new field needs nothing here.

mod activity;
mod document;
mod ecs;
mod id;
mod ocsf;

pub use self::id::record_id;
use crate::{Cursor, Event, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Schema {
    /// As `log --format json` prints it
    #[default]
    Json,
    /// The Elastic Common Schema
    Ecs,
    /// The Open Cybersecurity Schema Framework
    Ocsf,
}

impl Schema {
    /// Appends the event and a newline.
    pub fn write(self, event: &Event, out: &mut Vec<u8>) {
        match self {
            Self::Json => json::write(event, out),
            Self::Ecs => ecs::write(event, out),
            Self::Ocsf => ocsf::write(event, out),
        }
    }
}

/// Whether these can be the first bytes of a line in one of the schemas.
pub fn may_open_a_record(head: &[u8]) -> bool {
    let agrees = |opening: &str| head.iter().zip(opening.bytes()).all(|(&a, b)| a == b);
    [ecs::OPENING, ocsf::OPENING].into_iter().any(agrees)
}

/// The host's id and the cursor, from the first bytes of a line in any of the schemas.
pub fn place_of(head: &[u8]) -> Option<(&str, Cursor)> {
    // Both come before anything that a host chose, and a quote inside a string is escaped.
    let head = head.utf8_chunks().next()?.valid().lines().next()?;
    let text = |key| Some(head.split_once(key)?.1.split_once('"')?.0);
    Some((text("\"host_id\":\"")?, text("\"cursor\":\"")?.parse().ok()?))
}

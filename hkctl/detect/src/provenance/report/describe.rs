//! Describes the record of an alert in a few words.

use hk_event::search::is_exec;
use hk_event::text::summary;
use hk_event::{Event, Field, Kind, Side};

use crate::provenance::builder::command;
use crate::provenance::graph::{Stamp, auth_summary, process_name, user_name, word};
use crate::sigma::Alert;

/// Who did what, such as `root tar[12] ran tar -cf /tmp/a /srv`.
pub fn what(alert: &Alert<'_>) -> String {
    let record = alert.record();
    let who = record
        .process
        .as_ref()
        .map(|process| format!("{} {} ", user_name(process), process_name(process)));
    format!("{}{}{}", Stamp::of(&record, 0).warning(), who.unwrap_or_default(), action(&record))
}

fn action(record: &Event) -> String {
    let path = |side: Side| side.resolved(record).map(word).unwrap_or_default();
    let remote = record
        .socket
        .as_ref()
        .and_then(|socket| socket.remote)
        .filter(|_| record.kind == Kind::Net);
    match (record.changes().last(), remote) {
        _ if is_exec(record) => format!("ran {}", command(record)),
        _ if record.kind == Kind::Auth => auth_summary(record),
        (Some((side, change)), _)
            if record.operation() != Some(hk_event::Operation::SetAttributes) =>
        {
            use hk_event::Change::*;
            let verb = match change {
                Made => "made",
                Opened | Emptied if record.open_flags().is_some() => "opened to write",
                Emptied => "emptied",
                MovedIn | Linked => "named",
                Deleted => "deleted",
                _ => "changed",
            };
            format!("{verb} {}", path(side))
        }
        _ if record.opens_to_read() => format!(
            "{} {}",
            if record.may_have_worked() { "read" } else { "tried to read" },
            path(Side::First)
        ),
        (_, Some(remote)) if record.field(Field::Question).is_none() => {
            format!("{} {remote}", record.name)
        }
        _ => summary(record),
    }
}

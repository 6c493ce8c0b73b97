//! Which files some records made, changed, renamed or deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use hk_event::{Bytes, Change, Event, Host, Side, ValueRef, json};
use rustc_hash::FxHashMap;

use crate::provenance::TooLarge;
use crate::provenance::action::{Object, file};
use crate::provenance::graph::{Stamp, process_name, time, user_name, word};

const MAX_FILES: usize = 4_000_000;
const MAX_ACTORS: usize = 3;

pub struct ChangedFile {
    host: Arc<Host>,
    path: Bytes,
    /// The stamp of the first change, with the warnings of all the others.
    stamp: Stamp,
    last_time: i64,
    /// Each kind of change once, in the order in which they last happened.
    changes: Vec<Change>,
    /// The other name in its last rename or link.
    other: Option<Bytes>,
    /// The processes that changed it. One more than is shown is kept, to know that there are more.
    actors: Vec<String>,
}

#[derive(Default)]
pub struct Changes {
    files: Vec<ChangedFile>,
    places: FxHashMap<(String, Bytes), usize>,
}

impl Changes {
    pub fn add(&mut self, event: &Event) -> Result<(), TooLarge> {
        for (side, change) in event.changes().filter(|&(_, change)| change != Change::Opened) {
            let Some(Object::File(path, _)) = file(event, side) else { continue };
            if !path.contains(&b'/') {
                continue;
            }
            let key = (event.host.id.clone(), Bytes::from(path));
            let place = *self.places.entry(key).or_insert_with_key(|(_, path)| {
                let (host, path, stamp) = (event.host.clone(), path.clone(), Stamp::of(event, 0));
                let (changes, actors) = Default::default();
                self.files.push(ChangedFile {
                    host,
                    path,
                    stamp,
                    last_time: 0,
                    changes,
                    other: None,
                    actors,
                });
                self.files.len() - 1
            });
            self.files[place].add(event, side, change);
        }
        if self.files.len() > MAX_FILES { Err(TooLarge) } else { Ok(()) }
    }

    /// The changed files, in the order of their first changes.
    pub fn files(&self) -> &[ChangedFile] {
        &self.files
    }

    pub fn spans_hosts(&self) -> bool {
        self.files.iter().map(|file| &file.host.id).collect::<BTreeSet<_>>().len() > 1
    }
}

impl ChangedFile {
    fn add(&mut self, event: &Event, side: Side, change: Change) {
        self.stamp.weaken(Stamp::of(event, 0));
        self.last_time = event.time;
        // Most writes begin by emptying the file, so "emptied" is dropped before "written".
        self.changes
            .retain(|&old| old != change && (old, change) != (Change::Emptied, Change::Written));
        self.changes.push(change);
        if matches!(change, Change::MovedAway | Change::MovedIn | Change::Linked) {
            let other = if side == Side::First { Side::Second } else { Side::First };
            self.other = other.resolved(event).map(Bytes::from);
        }
        let actor = event.process.as_ref().map(|p| format!("{} {}", user_name(p), process_name(p)));
        if let Some(actor) =
            actor.filter(|actor| self.actors.len() <= MAX_ACTORS && !self.actors.contains(actor))
        {
            self.actors.push(actor);
        }
    }

    pub fn line(&self, with_host: bool) -> String {
        let is_naming = |change: &&Change| {
            matches!(change, Change::MovedAway | Change::MovedIn | Change::Linked)
        };
        let last_naming = self.changes.iter().rfind(is_naming);
        let told = |change: &Change| {
            let other = self.other.as_deref().filter(|_| Some(change) == last_naming).map(word);
            match (change, other) {
                (Change::MovedAway, Some(other)) => format!("renamed to {other}"),
                (Change::MovedIn, Some(other)) => format!("renamed from {other}"),
                (Change::Linked, Some(other)) => format!("linked to {other}"),
                (Change::Attributes, _) => "attributes changed".into(),
                _ => change.name().replace('_', " "),
            }
        };
        let changes = self.changes.iter().map(told).collect::<Vec<_>>().join(", ");
        let mut actors =
            self.actors.iter().take(MAX_ACTORS).cloned().collect::<Vec<_>>().join(", ");
        actors += if self.actors.len() > MAX_ACTORS { " and others" } else { "" };
        let host = if with_host { word(self.host.name.as_bytes()) + "  " } else { String::new() };
        let (time, warning, path) = (time(self.stamp.time), self.stamp.warning(), word(&self.path));
        format!("{time}  {warning}{host}{path}  {changes}  by {actors}\n")
    }

    pub fn json(&self) -> Vec<u8> {
        let texts = |texts: &mut dyn Iterator<Item = &str>| {
            texts.map(|text| text.as_bytes().into()).collect::<Vec<Bytes>>()
        };
        let mut out = Vec::new();
        let mut object = json::Object::new(&mut out);
        object.member("host", ValueRef::Text(self.host.name.as_bytes()));
        object.member("path", ValueRef::Text(&self.path));
        object.member(
            "changes",
            ValueRef::Texts(&texts(&mut self.changes.iter().map(|change| change.name()))),
        );
        self.other.iter().for_each(|other| object.member("path2", ValueRef::Text(other)));
        object.member("time", ValueRef::Time(self.stamp.time));
        object.member("last_time", ValueRef::Time(self.last_time));
        object.member("by", ValueRef::Texts(&texts(&mut self.actors.iter().map(String::as_str))));
        object.member("verified", ValueRef::Flag(self.stamp.verified));
        if self.stamp.in_doubt {
            object.member("in_doubt", ValueRef::Flag(true));
        }
        if self.stamp.spooled {
            object.member("spooled", ValueRef::Flag(true));
        }
        object.finish();
        out.push(b'\n');
        out
    }
}

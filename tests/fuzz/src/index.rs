//! A search of an archive through its index, which may be damaged. The input is the search's flags,
//! a zero, and edits to the index's files.

use std::path::Path;
use std::sync::Arc;

use hk_event::Event;
use hk_event::scan::{Scan, Scope};
use hk_evidence::{Admin, Archive, Log};
use tempfile::TempDir;

use crate::released::{self, Files};
use crate::{Seeds, filter};

struct Indexed {
    folder: TempDir,
    index: Files,
    /// All of them, read with no index.
    events: Vec<Event>,
}

thread_local! {
    static ARCHIVE: Indexed = {
        let folder = released::unpack();
        let events = search(folder.path(), Scope { uses_index: false, ..Scope::default() });
        assert!(hk_event::index::update(open(folder.path()), &mut |_, _| ()).unwrap().bytes > 0);
        let index = Files::below(&folder.path().join("archive/guest/index"));
        Indexed { folder, index, events }
    };
}

fn open(folder: &Path) -> Log {
    let archive = Archive::open(&folder.join("archive")).unwrap();
    Log::open(Box::new(archive), Admin::open(&folder.join("admin")).unwrap().into()).unwrap()
}

fn search(folder: &Path, scope: Scope) -> Vec<Event> {
    let mut scan = Scan::new(open(folder), Scope { workers: 1, ..scope }).unwrap();
    std::iter::from_fn(|| scan.read().unwrap()).flatten().collect()
}

pub fn check(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let Some(filter) = parts.next().and_then(filter::parse) else { return };
    // A search that ends early shows some calls as pending.
    if filter.needs_order() || *filter.times().end() != i64::MAX {
        return;
    }
    ARCHIVE.with(|Indexed { folder, index, events }| {
        index.damage(parts.next().unwrap_or_default());
        let kept = filter.clone();
        let scope = Scope::of(&filter, Arc::new(move |event| kept.matches_alone(event)));
        let found = search(folder.path(), scope);
        let wanted = events.iter().filter(|event| filter.matches_alone(event));
        assert_eq!(Vec::from_iter(&found), Vec::from_iter(wanted));
    });
}

pub fn seeds() -> Seeds {
    let with_edit = |flags: &str| [flags.as_bytes(), &[0, 0, 200, 0, 1]].concat();
    filter::EXAMPLES.into_iter().flat_map(|flags| [flags.into(), with_edit(flags)]).collect()
}

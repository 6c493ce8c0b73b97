//! How far one host's records have been sent to one destination.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_event::Cursor;
use hk_evidence::files;
use hk_store::sha256;

use crate::outlet::Outlet;

/// A file with a cursor, its checksum, and for people, the destination.
pub struct Bookmark {
    path: PathBuf,
    destination: String,
}

fn digest(text: &str) -> String {
    hex::encode(&sha256(&[text.as_bytes()])[..8])
}

fn read(path: &Path) -> Result<Option<String>> {
    Ok(files::read_optional(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}

impl Bookmark {
    /// Returns the saved cursor too. A damaged one counts as none, so that no record is skipped.
    pub fn open(cursors: &Path, host_id: &str, outlet: &Outlet) -> Result<(Self, Option<Cursor>)> {
        let (kind, destination) = (outlet.kind(), outlet.destination().to_owned());
        let path = cursors.join(format!("{host_id}.{}.{kind}", digest(&destination)));
        let bookmark = Self { path, destination };
        if let Some(text) = read(&bookmark.path)? {
            let mut words = text.split_whitespace();
            let cursor = words.next().filter(|cursor| words.next() == Some(&digest(cursor)));
            let cursor = cursor.and_then(|cursor| cursor.parse().ok());
            if cursor.is_none() {
                let path = bookmark.path.display();
                eprintln!("hkctl: {path} is damaged, so records may be sent again");
            }
            return Ok((bookmark, cursor));
        }

        // The first release kept one cursor for each kind of destination.
        let shared = cursors.join(format!("{host_id}.{kind}"));
        let inherited = read(&shared)?.filter(|_| outlet.may_have_been_used());
        let inherited = inherited.and_then(|text| text.trim().parse().ok());
        if let Some(cursor) = inherited {
            bookmark.save(cursor)?;
            fs::remove_file(&shared)
                .with_context(|| format!("cannot remove {}", shared.display()))?;
        }
        Ok((bookmark, inherited))
    }

    pub fn save(&self, cursor: Cursor) -> Result<()> {
        let cursor = cursor.to_string();
        let line = format!("{cursor} {} {}\n", digest(&cursor), self.destination);
        self.path.parent().map(fs::create_dir_all).transpose()?;
        files::replace(&self.path, line.as_bytes(), files::PUBLIC)
    }
}

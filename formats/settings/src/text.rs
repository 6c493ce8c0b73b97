//! Files that people type, and their slips.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The largest typed file.
pub const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// Reads UTF-8, or whatever a byte-order mark announces. Other bytes become U+FFFD.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the file is over 1 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Folds the differences that never matter in a name: case, and the mark between its words.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' '], "_")
}

/// The known name that is most like the typed one, unless none is like it at all.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = fold(typed);
    known
        .into_iter()
        .map(|name| {
            let folded = fold(name);
            let edits = strsim::normalized_damerau_levenshtein(&typed, &folded);
            (edits + strsim::jaro_winkler(&typed, &folded), name)
        })
        .filter(|&(likeness, _)| likeness >= 1.1)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The end of a message about an unknown name: the nearest spelling, if there is one.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

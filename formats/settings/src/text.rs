//! Reads files that people type, and explains their mistakes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads a file of the usual limit, 1 MiB.
pub fn read(path: &Path) -> io::Result<String> {
    read_up_to(path, 1)
}

/// Reads UTF-8, or whatever a byte-order mark announces, with any system's line ends. Other
/// bytes become U+FFFD.
pub fn read_up_to(path: &Path, mebibytes: u64) -> io::Result<String> {
    let (mut bytes, limit) = (Vec::new(), mebibytes << 20);
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let cause = format!("the file is over {mebibytes} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(plain(&encoding_rs::UTF_8.decode(&bytes).0))
}

/// With Unix line ends, and without the byte-order marks that joining files leaves on any line.
pub(crate) fn plain(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "")
}

/// Decodes a key or a signed note, and drops the spaces that mail and terminals leave around it and
/// around each of its lines.
///
/// The result never moves as it grows, so a caller that wipes it leaves no copy of a UTF-8 key.
pub fn pasted(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let lines = text.trim().split("\r\n").flat_map(|part| part.split(['\r', '\n']));
    let mut clean = String::with_capacity(text.len() + 1);
    clean.extend(lines.flat_map(|line| [line.trim(), "\n"]));
    clean
}

/// The number, from 1, of the line that has this byte.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The end of a message about a fault at this byte. Text pasted from a web page has characters that
/// look right and are not.
pub fn pasting_hint(text: &str, offset: usize) -> &'static str {
    match text.lines().nth(line_at(text, offset) - 1).unwrap_or_default() {
        line if line.contains('\u{a0}') => "; replace the no-break space with a plain one",
        line if line.contains(['“', '”', '‘', '’']) => {
            "; replace the curly quotes with plain ones"
        }
        _ => "",
    }
}

/// Folds the differences that never matter in a name: case, and the mark between its words.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' '], "_")
}

/// The known name that is most like the typed one, unless none is like it at all.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes time for each letter, and no known name is nearly this long.
    if typed.len() > 200 {
        return None;
    }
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

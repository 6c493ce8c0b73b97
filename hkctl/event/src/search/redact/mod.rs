//! Masks secrets in what is shown or sent on. The stored log never changes.
//!
//! Patterns find secrets in each string of an event, and in whatever that string encodes. Then
//! every other copy of those secrets in the event is masked too.

mod encodings;
mod secrets;
mod words;

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use regex::bytes::Regex;
use words::Line;

use crate::search::Budget;
use crate::search::texts::{self, Role};
use crate::{Bytes, Event, Field, Value};

const MASK: &[u8] = b"[redacted]";
/// How many encodings may lie one inside another, as with a URL in a quoted script in hexadecimal.
const MAX_LAYERS: u8 = 3;
/// A secret shorter than this is also a part of innocent words and names. A copy of it is masked
/// only where it is a whole word, and not in a name.
const DISTINCTIVE_BYTES: usize = 8;
/// The copies of a secret shorter than this cannot be told from other text at all.
const MIN_COPY_BYTES: usize = 3;

type Spans = Vec<Range<usize>>;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Redaction")]
pub struct RedactArgs {
    /// Mask what this regular expression matches; if it has groups, only those
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub redact: Vec<Regex>,

    /// Read such patterns from a file, one a line; # starts a comment line
    #[arg(long, value_name = "FILE")]
    pub redact_file: Vec<PathBuf>,

    /// Mask common forms of passwords and tokens, as `forward` does by default
    #[arg(long, overrides_with = "keep_secrets")]
    pub redact_secrets: bool,

    /// Do not mask them
    #[arg(long)]
    pub keep_secrets: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RedactError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("{}, line {line}: {cause}", path.display())]
    Pattern { path: PathBuf, line: usize, cause: String },
    #[error("{} has no pattern, so nothing would be masked", .0.display())]
    Empty(PathBuf),
}

impl RedactArgs {
    pub fn redactor(&self, secrets_by_default: bool) -> Result<Redactor, RedactError> {
        let (mut patterns, mut budget) = (self.redact.clone(), Budget::default());
        for path in &self.redact_file {
            patterns.extend(read_patterns(path, &mut budget)?);
        }
        let masks_secrets = !self.keep_secrets && (self.redact_secrets || secrets_by_default);
        Ok(Redactor { patterns, masks_secrets })
    }
}

fn read_patterns(path: &Path, budget: &mut Budget) -> Result<Vec<Regex>, RedactError> {
    let text = hk_settings::text::read(path);
    let text = text.map_err(|error| RedactError::Read(path.into(), error))?;
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines = lines.filter(|(_, pattern)| !pattern.is_empty() && !pattern.starts_with('#'));
    let refusal = |line, cause| RedactError::Pattern { path: path.into(), line, cause };
    for (line, pattern) in lines.clone() {
        if pattern.contains(char::REPLACEMENT_CHARACTER) {
            return Err(refusal(line, "not UTF-8; save the file as UTF-8".into()));
        }
        budget.spend_on_regex(pattern).map_err(|cause| refusal(line, cause))?;
    }
    let compile = |(line, pattern)| Regex::new(pattern).map_err(|e| refusal(line, e.to_string()));
    let patterns = lines.map(compile).collect::<Result<Vec<_>, _>>()?;
    if patterns.is_empty() { Err(RedactError::Empty(path.into())) } else { Ok(patterns) }
}

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// The user's own patterns, which apply to addresses too.
    patterns: Vec<Regex>,
    masks_secrets: bool,
}

impl Redactor {
    /// Masks the event, and gives it the field `redacted` if that changed anything.
    #[inline]
    pub fn apply(&self, event: &mut Event) {
        if (self.masks_secrets || !self.patterns.is_empty())
            && self.mask_texts(event) | self.drop_addresses(event)
        {
            event.push(Field::Redacted, Value::Flag(true));
        }
    }

    fn mask_texts(&self, event: &mut Event) -> bool {
        // Patterns see the whole command line, since a flag and its value are two arguments.
        let arguments = event.argv.as_ref().map(|argv| argv.join(&0));
        let mut found = Vec::new();
        let mut collect = |role, text: &[u8]| {
            search(role, text, &mut |line| {
                let spans = self.find(line).into_iter();
                found.extend(spans.map(|span| unquoted(&line.text[span]).to_vec()));
                Spans::new()
            });
        };
        texts::for_each(event, &mut collect);
        arguments.iter().for_each(|arguments| collect(Role::Content, arguments));
        if found.is_empty() {
            return false;
        }

        let copies = Copies::of(found);
        let spans = |role, text: &[u8]| {
            let mut find = |line: &Line<'_>| [self.find(line), copies.find(role, line)].concat();
            merged(search(role, text, &mut find))
        };
        let mut changed = texts::rewrite(event, |role, text| masked(text, 0, &spans(role, text)));
        if let (Some(argv), Some(arguments)) = (&mut event.argv, arguments) {
            let (spans, mut next) = (spans(Role::Content, &arguments), 0);
            let mask = |argument: &Bytes| {
                let start = next;
                next += argument.len() + 1;
                let new = masked(argument, start, &spans);
                changed |= new.is_some();
                new.unwrap_or_else(|| argument.clone())
            };
            *argv = argv.iter().map(mask).collect();
        }
        changed
    }

    fn find(&self, line: &Line<'_>) -> Spans {
        let mut spans = Spans::new();
        if self.masks_secrets {
            secrets::find(line, &mut spans);
        }
        if !self.patterns.is_empty() {
            let text = spaced(line.text);
            for pattern in self.patterns.iter().filter(|pattern| pattern.is_match(&text)) {
                let first_group = usize::from(pattern.captures_len() > 1);
                for groups in pattern.captures_iter(&text) {
                    spans.extend(groups.iter().skip(first_group).flatten().map(|g| g.range()));
                }
            }
        }
        spans.retain(|span| !span.is_empty());
        spans
    }

    /// Removes the addresses that a pattern matches, since an address cannot hold a mask.
    fn drop_addresses(&self, event: &mut Event) -> bool {
        let Some(socket) = event.socket.as_mut().filter(|_| !self.patterns.is_empty()) else {
            return false;
        };
        let is_clean =
            |text: String| self.find(&Line { text: text.as_bytes(), is_joined: false }).is_empty();
        // Parquet and audit's format show the address without its port.
        let kept = [socket.local, socket.remote].map(|address| {
            address
                .filter(|a| is_clean(a.to_string()) && is_clean(a.ip().to_canonical().to_string()))
        });
        let changed = kept != [socket.local, socket.remote];
        if changed {
            let socket = Arc::make_mut(socket);
            [socket.local, socket.remote] = kept;
        }
        changed
    }
}

/// Finds further copies of secrets, where nothing around them marks them as secret.
struct Copies(AhoCorasick);

impl Copies {
    fn of(mut secrets: Vec<Vec<u8>>) -> Self {
        secrets.retain(|secret| secret.len() >= MIN_COPY_BYTES);
        secrets.sort();
        secrets.dedup();
        let mut builder = AhoCorasick::builder();
        // This kind is the quickest to build, and it is used for only one event.
        builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).prefilter(false);
        let searcher = builder.match_kind(MatchKind::LeftmostLongest).build(secrets);
        Self(searcher.expect("an event is far smaller than the searcher's limits"))
    }

    fn find(&self, role: Role, &Line { text, .. }: &Line<'_>) -> Spans {
        let is_copy = |span: &Range<usize>| {
            let neighbours = [text[..span.start].last(), text.get(span.end)];
            let is_word = !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric);
            span.len() >= DISTINCTIVE_BYTES || (role == Role::Content && is_word)
        };
        self.0.find_iter(text).map(|copy| copy.range()).filter(is_copy).collect()
    }
}

/// Runs `find` on a text and on all that it encodes, and returns the spans in the original text.
fn search(role: Role, text: &[u8], find: &mut dyn FnMut(&Line<'_>) -> Spans) -> Spans {
    let is_plain = role == Role::Name && !encodings::may_be_encoded(text);
    search_layers(&Line { text, is_joined: false }, if is_plain { 0 } else { MAX_LAYERS }, find)
}

fn search_layers(line: &Line<'_>, layers: u8, find: &mut dyn FnMut(&Line<'_>) -> Spans) -> Spans {
    let mut spans = find(line);
    if layers > 0 {
        for decoded in encodings::decodings(line.text) {
            let is_joined = line.is_joined || (decoded.is_hex() && !decoded.text.contains(&0));
            let inner = search_layers(&Line { text: &decoded.text, is_joined }, layers - 1, find);
            spans.extend(inner.into_iter().map(|span| decoded.encoded(span)));
        }
    }
    spans
}

/// The text with spaces for NULs between arguments, as a user's pattern expects.
fn spaced(text: &[u8]) -> Cow<'_, [u8]> {
    match text.contains(&0) {
        true => text.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect(),
        false => text.into(),
    }
}

fn unquoted(secret: &[u8]) -> &[u8] {
    match secret {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        _ => secret,
    }
}

/// Sorts the spans, and merges those that touch.
fn merged(mut spans: Spans) -> Spans {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

/// Masks a piece that lies at `offset` in the text of the spans. `None` if none touches it.
fn masked(piece: &[u8], offset: usize, spans: &[Range<usize>]) -> Option<Bytes> {
    let spans = &spans[spans.partition_point(|span| span.end <= offset)..];
    let (mut out, mut done) = (Vec::new(), 0);
    for span in spans.iter().take_while(|span| span.start < offset + piece.len()) {
        out.extend_from_slice(&piece[done..span.start.saturating_sub(offset)]);
        out.extend_from_slice(MASK);
        done = piece.len().min(span.end - offset);
    }
    (!out.is_empty()).then(|| [&out, &piece[done..]].concat().into())
}

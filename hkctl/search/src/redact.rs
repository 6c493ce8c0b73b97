//! Masks secrets in what is shown or sent on. The stored log never changes.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use hk_event::{Bytes, Event, Value};
use regex::bytes::Regex;

use crate::texts::{self, Role};

const MASK: &[u8] = b"[redacted]";

/// Common forms of passwords and tokens. The group is the secret.
const SECRETS: &[&str] = &[
    r#"(?i)(?:pass(?:word|wd|phrase)?|_pwd|secret|token|(?:api|access|secret)[_-]?key)=("[^"]*"|'[^']*'|[^\s&;]+)"#,
    r#"(?i)(?:password|secret|token|api[_-]?key)["']?:[ \t]*("[^"]*"|'[^']*'|[^\s,}]+)"#,
    r#"(?i)(?:^|\s)--?[\w-]*(?:password|passphrase|pass|secret|token|api-key) ("[^"]*"|'[^']*'|[^\s-]\S*)"#,
    r"(?i)(?:authorization:\s*(?:basic|token)|\bbearer)\s+([\w.~+/=-]{6,})",
    r"://[^\s/:@]*:([^\s/]+)@",
    r"\b(?:mysql|mariadb)[\w-]*(?: [^;|&\n]*?)?? -p([^\s;|&]+)",
    r"\bsshpass -p ?(\S+)",
    r"\bcurl(?: [^;|&\n]*?)?? (?:-u ?|--user[ =])[^\s:]+:(\S+)",
    r"\b(A[KS]IA[0-9A-Z]{16}|gh[oprsu]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,})",
    r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)",
];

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
        let mut patterns = self.redact.clone();
        for path in &self.redact_file {
            let text = hk_settings::text::read(path);
            let text = text.map_err(|error| RedactError::Read(path.clone(), error))?;
            let before = patterns.len();
            for (line, pattern) in (1..).zip(text.lines()) {
                let refuse = |cause| RedactError::Pattern { path: path.clone(), line, cause };
                match pattern.trim() {
                    blank if blank.is_empty() || blank.starts_with('#') => {}
                    garbled if garbled.contains(char::REPLACEMENT_CHARACTER) => {
                        return Err(refuse("not UTF-8; save the file as UTF-8".into()));
                    }
                    pattern => {
                        patterns.push(Regex::new(pattern).map_err(|e| refuse(e.to_string()))?)
                    }
                }
            }
            if patterns.len() == before {
                return Err(RedactError::Empty(path.clone()));
            }
        }
        let masks_secrets = !self.keep_secrets && (self.redact_secrets || secrets_by_default);
        // Without Unicode, so that a byte that is not UTF-8 does not end a secret.
        let compile = |secret| Regex::new(&format!("(?-u){secret}")).expect("a built-in pattern");
        let secrets = SECRETS.iter().filter(|_| masks_secrets).map(compile).collect();
        Ok(Redactor { patterns, secrets })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// The user's, which apply to names and addresses too.
    patterns: Vec<Regex>,
    secrets: Vec<Regex>,
}

impl Redactor {
    /// Masks the event, and gives it the field `redacted` if that changed anything.
    #[inline]
    pub fn apply(&self, event: &mut Event) {
        if self.patterns.is_empty() && self.secrets.is_empty() {
            return;
        }
        let in_texts = texts::rewrite(event, |role, text| {
            let secrets = self.secrets.iter().filter(|_| role == Role::Content);
            masked(text, 0, &spans(self.patterns.iter().chain(secrets), text))
        });
        if in_texts | self.mask_arguments(event) | self.drop_addresses(event) {
            event.push("redacted", Value::Flag(true));
        }
    }

    /// Patterns see the whole command line, since a flag and its value are two arguments.
    fn mask_arguments(&self, event: &mut Event) -> bool {
        let Some(argv) = &mut event.argv else { return false };
        let line = texts::command_line(argv);
        let mut found = spans(self.patterns.iter(), &line);
        let secrets = spans(self.secrets.iter(), &line);
        if found.is_empty() && secrets.is_empty() {
            return false;
        }
        let next_start =
            |start: &mut usize, arg: &Bytes| Some(std::mem::replace(start, *start + arg.len() + 1));
        let starts: Vec<_> = argv.iter().scan(0, next_start).collect();
        for mut secret in secrets {
            // A secret with a space in it runs to its argument's end, unless that is a script.
            let index = starts.partition_point(|&start| start <= secret.start) - 1;
            let is_script = line[starts[index]..secret.start].iter().any(u8::is_ascii_whitespace)
                || argv[..index].last().is_some_and(|flag| matches!(**flag, [b'-', .., b'c']));
            if !is_script && line.get(secret.end) == Some(&b' ') {
                secret.end = secret.end.max(starts[index] + argv[index].len());
            }
            found.push(secret);
        }
        let found = merged(found);
        let mask = |(arg, &start): (&Bytes, _)| masked(arg, start, &found).unwrap_or(arg.clone());
        *argv = argv.iter().zip(&starts).map(mask).collect();
        true
    }

    /// An address has no place for a mask, so it is left out.
    fn drop_addresses(&self, event: &mut Event) -> bool {
        let Some(socket) = event.socket.as_mut().filter(|_| !self.patterns.is_empty()) else {
            return false;
        };
        let kept = [socket.local, socket.remote].map(|address| {
            address.filter(|a| spans(self.patterns.iter(), a.to_string().as_bytes()).is_empty())
        });
        let changed = kept != [socket.local, socket.remote];
        if changed {
            let socket = Arc::make_mut(socket);
            [socket.local, socket.remote] = kept;
        }
        changed
    }
}

/// What the patterns mask, in order and apart from each other.
fn spans<'a>(patterns: impl Iterator<Item = &'a Regex>, text: &[u8]) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for pattern in patterns.filter(|pattern| pattern.is_match(text)) {
        let first_group = usize::from(pattern.captures_len() > 1);
        for groups in pattern.captures_iter(text) {
            let groups = groups.iter().skip(first_group).flatten();
            spans.extend(groups.map(|group| group.range()).filter(|span| !span.is_empty()));
        }
    }
    merged(spans)
}

fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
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

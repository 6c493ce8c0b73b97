//! From a file's text to settings, and back.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use hk_abi::controller::Controller;
use toml::de::{DeTable, DeValue};

use crate::forms::{ControllerAddress, Form};
use crate::keys::{KEYS, Key, Refusal};
use crate::{Settings, text};

/// The longest canonical text. Each boot's record holds it whole.
pub const MAX_CANONICAL_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("{}, {}", .0.display(), .1)]
    Invalid(PathBuf, Error),
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        Self::load_with_keys(path).map(|(settings, _)| settings)
    }

    /// Loads a settings file, and also returns the keys that it names, such as `disk.controller`.
    pub fn load_with_keys(path: &Path) -> Result<(Self, Vec<String>), LoadError> {
        let text = text::read(path).map_err(|error| LoadError::Read(path.into(), error))?;
        Self::parse_with_keys(&text).map_err(|error| LoadError::Invalid(path.into(), error))
    }

    /// Reads a settings file. Of several faults, the error names the first.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_with_keys(text).map(|(settings, _)| settings)
    }

    fn parse_with_keys(text: &str) -> Result<(Self, Vec<String>), Error> {
        let text = text::plain(text);
        read(&text).map_err(|Refusal { offset, cause }| Error {
            line: text::line_at(&text, offset),
            cause,
        })
    }

    /// Every setting in force. Files that mean the same give the same text.
    pub fn to_toml(&self) -> String {
        let section = |keys: &[Key]| {
            keys.iter().fold(format!("[{}]\n", keys[0].section), |mut text, key| {
                let _ = writeln!(text, "{} = {}", key.name, (key.write)(self));
                text
            })
        };
        KEYS.chunk_by(|a, b| a.section == b.section).map(section).collect::<Vec<_>>().join("\n")
    }
}

/// Reads the forms of `disk.controller`.
pub fn parse_controller(typed: &str) -> Result<Controller, String> {
    ControllerAddress.read(typed)
}

/// A key as it was typed. One that stands above every heading has no section.
struct Entry<'a> {
    section: Option<&'a str>,
    name: &'a str,
    offset: usize,
    value: &'a toml::Spanned<DeValue<'a>>,
}

fn read(text: &str) -> Result<(Settings, Vec<String>), Refusal> {
    let document = DeTable::parse(text).map_err(|error| syntax_fault(text, &error))?;
    let mut settings = Settings::default();
    let mut seen = Vec::new();
    for entry in entries(document.get_ref()) {
        let refuse = |cause| Refusal { offset: entry.offset, cause };
        let key = entry.key().ok_or_else(|| refuse(entry.why_unknown()))?;
        let full_name = format!("{}.{}", key.section, key.name);
        if seen.contains(&full_name) {
            return Err(refuse(format!("{full_name} is set twice")));
        }
        seen.push(full_name.clone());
        (key.read)(&mut settings, entry.value).map_err(|Refusal { offset, cause }| Refusal {
            offset,
            cause: format!("{full_name}: {cause}"),
        })?;
        if settings.to_toml().len() > MAX_CANONICAL_BYTES {
            return Err(refuse(format!("{full_name} takes the settings past 32 KiB")));
        }
    }
    Ok((settings, seen))
}

fn syntax_fault(text: &str, error: &toml::de::Error) -> Refusal {
    let offset = error.span().map_or(0, |span| span.start);
    let hint = text::pasting_hint(text, offset);
    Refusal { offset, cause: format!("not valid TOML: {}{hint}", error.message()) }
}

/// In the file's order. An unknown section is one entry, so that its heading is what gets named.
fn entries<'a>(document: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let entry = |section, (name, value): (&'a toml::Spanned<std::borrow::Cow<'a, str>>, _)| Entry {
        section,
        name: name.get_ref(),
        offset: name.span().start,
        value,
    };
    let mut entries = Vec::new();
    for (name, value) in document {
        let section = sections().find(|&section| section == text::fold(name.get_ref()));
        match value.get_ref().as_table().filter(|_| section.is_some()) {
            Some(table) => entries.extend(table.iter().map(|pair| entry(section, pair))),
            None => entries.push(entry(None, (name, value))),
        }
    }
    entries.sort_by_key(|entry| entry.offset);
    entries
}

fn sections() -> impl Iterator<Item = &'static str> {
    KEYS.chunk_by(|a, b| a.section == b.section).map(|keys| keys[0].section)
}

impl Entry<'_> {
    fn key(&self) -> Option<&'static Key> {
        let name = text::fold(self.name);
        KEYS.iter().find(|key| Some(key.section) == self.section && key.name == name)
    }

    fn why_unknown(&self) -> String {
        let typed = self.name;
        if self.section.is_none() && self.value.get_ref().is_table() {
            let hint = text::suggestion(typed, sections());
            let known = sections().collect::<Vec<_>>().join(", ");
            return format!("the section {typed:?} is not one of {known}{hint}");
        }
        let place = self.section.map(|section| format!(" in [{section}]")).unwrap_or_default();
        let nearest = text::nearest(typed, KEYS.iter().map(|key| key.name));
        let hint = match KEYS.iter().find(|key| Some(key.name) == nearest) {
            None => "; docs/settings.md lists the keys".into(),
            Some(key) if Some(key.section) == self.section => {
                format!("; did you mean {:?}?", key.name)
            }
            Some(key) => format!("; did you mean {:?}, under [{}]?", key.name, key.section),
        };
        format!("unknown key {typed:?}{place}{hint}")
    }
}

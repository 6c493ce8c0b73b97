//! The forwarder's settings file.
//!
//! Each key is a flag, and goes through that flag's own parser. So the two never differ.

use std::error::Error as _;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use hk_settings::text::{self, fold, suggestion};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::destination::{DestinationArgs, DestinationSpec};
use super::flags::{Given, ServiceArgs};

const SECTIONS: &str = "destination";
const MAX_DESTINATIONS: usize = 64;

#[derive(Default)]
pub struct Settings {
    pub service: ServiceArgs,
    pub specs: Vec<DestinationSpec>,
}

/// An error in the file: its byte offset and its cause.
type Refusal = (usize, String);
type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub fn read(path: &Path) -> Result<Settings> {
    let text = text::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&text, path.parent().unwrap_or(path)).map_err(|(offset, cause)| {
        let (line, hint) = (text::line_at(&text, offset), text::pasting_hint(&text, offset));
        anyhow!("{}, line {line}: {cause}{hint}", path.display())
    })
}

fn in_order<'a>(table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

fn parse(text: &str, folder: &Path) -> Result<Settings, Refusal> {
    let document = DeTable::parse(text).map_err(|error| {
        (error.span().map_or(0, |span| span.start), format!("not valid TOML: {}", error.message()))
    })?;
    let (sections, keys): (Vec<_>, Vec<_>) = in_order(document.get_ref())
        .into_iter()
        .partition(|(key, _)| fold(key.get_ref()) == SECTIONS);
    let (service, _) = flags::<ServiceArgs>(&keys, folder)?;

    let mut specs = Vec::new();
    let advice = || format!("give each destination a name, as in [{SECTIONS}.siem]");
    for (key, sections) in sections {
        let sections = sections.get_ref().as_table().ok_or((key.span().start, advice()))?;
        for (name, section) in in_order(sections) {
            let (offset, name) = (name.span().start, name.get_ref());
            let section = section.get_ref().as_table().ok_or((offset, advice()))?;
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if !(1..=64).contains(&name.len()) || !name.bytes().all(is_allowed) {
                return Err((offset, "a name has up to 64 letters, digits, - and _".into()));
            }
            if specs.len() == MAX_DESTINATIONS {
                return Err((
                    offset,
                    format!("there may be at most {MAX_DESTINATIONS} destinations"),
                ));
            }
            let (args, given) = flags::<DestinationArgs>(&in_order(section), folder)?;
            let spec = DestinationSpec { name: Some(name.to_string()), args, given };
            spec.check(true).map_err(|error| (offset, format!("[{SECTIONS}.{name}]: {error}")))?;
            specs.push(spec);
        }
    }
    Ok(Settings { service, specs })
}

fn command<T: Args>() -> Command {
    T::augment_args(Command::new("").no_binary_name(true).disable_help_flag(true))
}

fn key_of(flag: &Arg) -> String {
    fold(flag.get_long().unwrap_or_default())
}

/// Reads entries as the flags of `T`.
fn flags<T: Args + FromArgMatches>(
    entries: &[Entry<'_>],
    folder: &Path,
) -> Result<(T, Given), Refusal> {
    let (known, mut words, mut seen) = (command::<T>(), Vec::new(), Vec::new());
    let mut matches = known.clone().try_get_matches_from(&words).map_err(|it| (0, explain(&it)))?;
    for (key, value) in entries {
        let (offset, name) = (key.span().start, fold(key.get_ref()));
        let flag = known.get_arguments().find(|flag| key_of(flag) == name);
        let flag = flag.ok_or_else(|| (offset, why_unknown(&known, key.get_ref())))?;
        let refuse = |cause: String| (offset, format!("{name}: {cause}"));
        if seen.contains(&flag) {
            return Err(refuse("it is set twice".into()));
        }
        seen.push(flag);
        words.extend(as_words(flag, value.get_ref(), folder).map_err(refuse)?);
        // Parse again after each key, so that an error can be blamed on that key.
        matches = known.clone().try_get_matches_from(&words).map_err(|it| refuse(explain(&it)))?;
    }
    let read =
        T::from_arg_matches(&matches).and_then(|it| Ok((it, Given::from_arg_matches(&matches)?)));
    read.map_err(|error| (0, explain(&error)))
}

fn why_unknown(known: &Command, typed: &str) -> String {
    let has = |command: Command| command.get_arguments().any(|flag| key_of(flag) == fold(typed));
    if has(command::<ServiceArgs>()) {
        return format!("{typed} belongs above the first [{SECTIONS}.NAME]");
    }
    if has(command::<DestinationArgs>()) {
        return format!("{typed} belongs under a [{SECTIONS}.NAME]");
    }
    let keys = Vec::from_iter(known.get_arguments().map(key_of));
    format!(
        "unknown key {typed:?}{}",
        suggestion(typed, keys.iter().map(|key| &**key).chain([SECTIONS]))
    )
}

fn as_words(flag: &Arg, value: &DeValue<'_>, folder: &Path) -> Result<Vec<OsString>, String> {
    let long = format!("--{}", flag.get_long().unwrap_or_default());
    let takes_value = flag.get_action().takes_values();
    let is_switch = !takes_value || flag.get_num_args().is_some_and(|it| it.min_values() == 0);
    let items = match value {
        &DeValue::Boolean(is_on) if is_switch => {
            return Ok(Vec::from_iter(is_on.then(|| long.into())));
        }
        _ if !takes_value => return Err("write true or false, with no quotes".into()),
        DeValue::Array(items) if items.is_empty() => return Err("the list is empty".into()),
        DeValue::Array(items) if matches!(flag.get_action(), ArgAction::Append) => {
            items.iter().map(Spanned::get_ref).collect()
        }
        _ => vec![value],
    };
    let names = flag.get_value_names().unwrap_or_default();
    let is_path = names.iter().any(|name| name.contains("FILE") || name.contains("DIR"));
    let word = |item: &DeValue<'_>| {
        let text = match item {
            DeValue::String(text) if !text.trim().is_empty() => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::String(_) => return Err("it is empty".into()),
            _ => return Err(format!("write one text or whole number, and no {}", item.type_str())),
        };
        let mut word = OsString::from(format!("{long}="));
        // A relative path starts at the settings file's folder, not the working directory.
        match is_path && text != "-" && !text.contains("://") {
            true => word.push(folder.join(text.trim())),
            false => word.push(text),
        }
        Ok(word)
    };
    items.into_iter().map(word).collect()
}

/// The cause of a clap error, without the flag's name and the usage.
fn explain(error: &clap::Error) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    match (error.source(), error.kind()) {
        (Some(cause), _) => cause.to_string(),
        (_, ErrorKind::InvalidValue) => {
            format!(
                "{:?} is not one of {}",
                context(ContextKind::InvalidValue),
                context(ContextKind::ValidValue)
            )
        }
        (_, ErrorKind::ArgumentConflict) => "it cannot be used with a key above it".into(),
        (_, kind) => kind.to_string(),
    }
}

//! `hkctl count`

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Result, ensure};
use hk_event::search::{RedactArgs, Selector};
use hk_event::text::escaped;
use hk_event::{ValueRef, json, rfc3339};

use crate::exit::{self, Outcome};
use crate::input::{Input, Order};

const MAX_GROUPS: usize = 1_000_000;

const EXAMPLES: &str = "\
Examples:
  hkctl count host,path --sha256 9f86d081884c7d65 --archive logs --admin admin
  hkctl count host,exe,event --address 203.0.113.7 --archive logs --admin admin
  hkctl count address,account --event authenticate --result failure --disk log.img --admin admin";

/// Counts the selected records by some of their fields, with the first and the last time of each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Fields of the JSON records
    #[arg(value_name = "FIELD,...", value_delimiter = ',', required = true)]
    fields: Vec<Selector>,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The count, the first and last time and the values, the most frequent first
    Text,
    /// One JSON object a line, with `records`, `first_time` and `last_time`
    Json,
}

struct Group {
    records: u64,
    times: [i64; 2],
    is_trusted: bool,
    /// The group's fields, formatted from its first record.
    text: Vec<u8>,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut groups = HashMap::<Vec<Option<Vec<u8>>>, Group>::new();
    let outcome = args.input.for_each_redacted(Order::Any, &args.redaction, |event| {
        let values = || args.fields.iter().map(|field| (field, field.get(event)));
        let key =
            values().map(|(_, value)| value.map(|value| value.to_bytes().into_owned())).collect();
        let group = groups.entry(key).or_insert_with(|| {
            let mut text = Vec::new();
            let present = values().filter_map(|(field, value)| Some((field.name(), value?)));
            match args.format {
                Format::Text => present.for_each(|(name, value)| {
                    let value = escaped(&value.to_bytes()).replace('"', "\\x22");
                    text.extend(format!(" {name}=\"{value}\"").bytes());
                }),
                Format::Json => {
                    let mut object = json::Object::new(&mut text);
                    present.for_each(|(name, value)| object.member(&name, value));
                }
            }
            Group { records: 0, times: [event.time; 2], is_trusted: true, text }
        });
        let [first, last] = group.times;
        group.times = [first.min(event.time), last.max(event.time)];
        group.records += 1;
        group.is_trusted &= event.verified && !event.in_doubt;
        ensure!(
            groups.len() <= MAX_GROUPS,
            "there are over {MAX_GROUPS} groups; count by fewer fields"
        );
        Ok(())
    })?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| {
        (Reverse(a.records), a.times, &a.text).cmp(&(Reverse(b.records), b.times, &b.text))
    });
    for Group { records, times: [first, last], is_trusted, text } in groups {
        let mut line = Vec::new();
        match args.format {
            Format::Text => {
                let warning = if is_trusted { "" } else { " UNVERIFIED-OR-IN-DOUBT" };
                line.extend(
                    format!("{records:>8} {} {}{warning}", rfc3339(first), rfc3339(last)).bytes(),
                );
                line.extend(text);
            }
            Format::Json => {
                let mut object = json::Object::new(&mut line);
                object.member("records", ValueRef::Number(records));
                object.member("first_time", ValueRef::Time(first));
                object.member("last_time", ValueRef::Time(last));
                object.member("trusted", ValueRef::Flag(is_trusted));
                object.finish();
                line.splice(line.len() - 1..line.len() - 1, text);
            }
        }
        line.push(b'\n');
        exit::print(line)?;
    }
    Ok(outcome)
}

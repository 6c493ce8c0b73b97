//! `hkctl new`

use std::sync::Arc;

use anyhow::{Result, ensure};
use hk_detect::habits::Habits;
use hk_detect::provenance::Stamp;
use hk_event::search::{Filter, RedactArgs};
use hk_event::text::escaped;
use hk_event::{Event, Field, Key, Value, ValueRef, json, rfc3339};

use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item, Order};

const EXAMPLES: &str = "\
Examples:
  hkctl new --archive logs --admin admin
  hkctl new --disk log.img --admin admin --since '2 hours ago' --user www-data";

/// Prints what the host has done today, or since --since, that it never did before
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The time, the process, and what is new
    Text,
    /// The first JSON record of each, with `new` for its sort
    Json,
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let today = "today".parse().map_err(anyhow::Error::msg)?;
    let since = args.input.filter.time.since.get_or_insert(today).first;
    // The filters choose what is shown. Every record teaches what is usual.
    let filter = Filter::new(args.input.filter.clone());
    let until = args.input.filter.time.until;
    args.input.filter = Default::default();
    args.input.filter.time.until = until;

    let redactor = args.redaction.redactor(false)?;
    args.input.for_each_host(|input| {
        let (mut filter, mut habits, mut start) = (filter.clone(), Habits::default(), None);
        let host = input.source.label();
        let mut consider = |mut event: Event| {
            let start = *start.get_or_insert(event.time);
            ensure!(
                start < since,
                "the log starts at {}, so there is nothing earlier to compare with; \
                 give a later --since",
                rfc3339(start)
            );
            let (new, is_selected) = (habits.learn(&event)?, filter.matches(&event));
            let Some((sort, words)) = new.filter(|_| is_selected) else { return Ok(()) };
            event.fields.push((Key::of_note("new"), Value::text(sort.name())));
            event.fields.push((Key::of_note("habit"), Value::Text(words)));
            redactor.apply(&mut event);
            let mut line = Vec::new();
            match args.format {
                Format::Json => json::write(&event, &mut line),
                Format::Text => line = text_line(&event, sort.name(), host).into(),
            }
            exit::print(line)
        };
        let background = Background { from_start: true, wanted: Arc::new(Habits::concerns) };
        let outcome = input.search(Order::Time, Some(background), &mut |item| match item {
            Item::Selected(events) => events.into_iter().try_for_each(&mut consider),
            _ => Ok(()),
        })?;
        if let Some(start) = start.map(rfc3339) {
            exit::warn(host, format_args!("compared with the records from {start} on"));
        }
        Ok(outcome)
    })
}

fn text_line(event: &Event, sort: &str, host: Option<&str>) -> String {
    let word = |value: ValueRef<'_>| escaped(&value.to_bytes()).replace(' ', "\\x20");
    let [time, user, name, pid] = [Field::Time, Field::User, Field::Comm, Field::Pid]
        .map(|field| event.get(field).map_or("-".into(), word));
    let habit = event.fields.iter().find(|(key, _)| key.name() == "habit");
    let habit = habit.map(|(_, value)| escaped(&ValueRef::from(value).to_bytes()));
    let (habit, warning) = (habit.unwrap_or_default(), Stamp::of(event, 0).warning());
    let host = host.map(|host| format!("{host} ")).unwrap_or_default();
    format!("{time} {warning}{host}{sort:10} {habit}  ({user} {name}[{pid}])\n")
}

//! `hkctl new`

use std::sync::Arc;

use anyhow::{Result, ensure};
use hk_detect::habits::Habits;
use hk_detect::provenance::Stamp;
use hk_event::search::RedactArgs;
use hk_event::text::escaped;
use hk_event::{Field, Key, Value, json, rfc3339};

use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item};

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
    let mut filter = hk_event::search::Filter::new(args.input.filter.clone());
    let until = args.input.filter.time.until;
    args.input.filter = Default::default();
    args.input.filter.time.until = until;

    let redactor = args.redaction.redactor(false)?;
    let (mut habits, mut start) = (Habits::default(), None);
    let background = Background { from_start: true, wanted: Arc::new(Habits::concerns) };
    let outcome = args.input.in_time_order(Some(background), &mut |item| {
        let Item::Selected(mut event) = item else { return Ok(()) };
        let start = *start.get_or_insert(event.time);
        ensure!(start < since, "the log starts at {}, so there is nothing earlier to compare with; give a later --since", rfc3339(start));
        let (new, is_selected) = (habits.learn(&event)?, filter.matches(&event));
        let Some((sort, words)) = new.filter(|_| is_selected) else { return Ok(()) };
        event.fields.push((Key::of_note("new"), Value::text(sort.name())));
        event.fields.push((Key::of_note("habit"), Value::Text(words)));
        redactor.apply(&mut event);
        let mut line = Vec::new();
        match args.format {
            Format::Json => json::write(&event, &mut line),
            Format::Text => {
                let text = |field| event.get(field).map_or("-".into(), |value| escaped(&value.to_bytes()).replace(' ', "\\x20"));
                let habit = event.fields.iter().find(|(key, _)| key.name() == "habit");
                let habit = habit.map(|(_, value)| escaped(&hk_event::ValueRef::from(value).to_bytes())).unwrap_or_default();
                let warning = Stamp::of(&event, 0).warning();
                let (time, user, name, pid) = (text(Field::Time), text(Field::User), text(Field::Comm), text(Field::Pid));
                line.extend(format!("{time} {warning}{:10} {habit}  ({user} {name}[{pid}])\n", sort.name()).bytes());
            }
        }
        exit::print(line)
    })?;
    start
        .inspect(|&start| eprintln!("hkctl: compared with the records from {} on", rfc3339(start)));
    Ok(outcome)
}

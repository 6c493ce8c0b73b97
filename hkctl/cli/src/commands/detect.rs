//! `hkctl detect`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hk_detect::sigma::{Detector, Rule, Rules};
use hk_event::search::RedactArgs;
use hk_event::text::{self, Style, escaped};
use hk_event::{Event, Value, json};

use crate::exit::{self, Outcome};
use crate::input::{Input, Item, Position};

const EXAMPLES: &str = "\
Examples:
  hkctl detect --rules hkctl/detect/rules --disk log.img --admin admin
  hkctl detect --rules sigma/rules/linux --host web:4242 --admin admin --follow --format json";

/// Runs Sigma rules over the records, and names each rule that it cannot run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A rule's file, or a folder of them
    #[arg(long, value_name = "DIR", required = true)]
    rules: Vec<PathBuf>,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    position: Position,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The rule's level and title, and the record
    Text,
    /// The JSON record, with `rule`, `rule_id` and `level`
    Json,
}

pub fn run(args: Args) -> Result<Outcome> {
    let rules = load(&args.rules)?;
    let redactor = args.redaction.redactor(false)?;
    let mut detector = Detector::new(&rules);
    let mut matches = 0;
    let mut check = |event: &mut Event, is_selected: bool| {
        // The rules see what the host recorded, and the reader what is left of it.
        let mut matched = detector.check(event);
        matched.retain(|_| is_selected);
        if !matched.is_empty() {
            redactor.apply(event);
        }
        matches += matched.len();
        matched.iter().try_for_each(|rule| exit::print(alert(rule, event, args.format)))
    };
    let outcome = args.input.read(&args.position, None, |item| match item {
        Item::Selected(mut event) => check(&mut event, true),
        Item::Background(mut event) => check(&mut event, false),
        Item::CaughtUp => Ok(()),
    })?;
    let (run, skipped) = (rules.runnable().len(), rules.skipped.len());
    eprintln!("hkctl: rules run: {run}, not run: {skipped}, matches: {matches}");
    Ok(outcome)
}

fn load(paths: &[PathBuf]) -> Result<Rules> {
    let mut rules = Rules::default();
    for path in paths {
        rules.load(path).with_context(|| format!("cannot read the rules in {}", path.display()))?;
    }
    for skipped in &rules.skipped {
        eprintln!("hkctl: cannot run {}", escaped(skipped.to_string().as_bytes()));
    }
    let hint = if rules.skipped.is_empty() { "; rules are .yml or .yaml files" } else { "" };
    ensure!(!rules.runnable().is_empty(), "there is no rule to run{hint}");
    Ok(rules)
}

fn alert(rule: &Rule, event: &Event, format: Format) -> Vec<u8> {
    let mut line = Vec::new();
    match format {
        Format::Text => {
            line.extend(escaped(format!("[{}] {}: ", rule.level, rule.title).as_bytes()).bytes());
            text::write(event, Style::Plain, &mut line);
        }
        Format::Json => {
            let mut event = event.clone();
            let added = [
                ("rule", Some(&rule.title)),
                ("rule_id", rule.id.as_ref()),
                ("level", Some(&rule.level)),
            ];
            for (name, text) in added {
                event
                    .fields
                    .extend(text.map(|text| (hk_event::Key::of_note(name), Value::text(text))));
            }
            json::write(&event, &mut line);
        }
    }
    line
}

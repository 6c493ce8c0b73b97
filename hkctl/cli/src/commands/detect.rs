//! `hkctl detect`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use hk_detect::sigma::{Alert, Detector, Folder, Level, Rule, Rules};
use hk_event::search::{RedactArgs, Redactor};
use hk_event::text::escaped;
use hk_event::{json, rfc3339};

use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item, Position};
use crate::rules::RuleArgs;

/// When following, an alert's repeats are gathered for this long.
const FOLD_SECONDS: i64 = 60;

const EXAMPLES: &str = "\
Examples:
  hkctl detect --disk log.img --admin admin --summary
  hkctl detect --archive logs --admin admin --since yesterday --level high --exceptions ours.yml
  hkctl detect --rules sigma/rules/linux --host web:4242 --admin admin --follow --format json";

/// Runs the built-in rules or other Sigma rules over the records
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Leave out alerts below informational, low, medium, high or critical
    #[arg(long, alias = "min-level", default_value = "informational")]
    level: Level,

    /// Print one line for each rule that matched, the worst first
    #[arg(long, conflicts_with = "follow")]
    summary: bool,

    /// Print each repeat of an alert by itself
    #[arg(long)]
    no_fold: bool,

    /// Print the rules, and read no log
    #[arg(long)]
    list: bool,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    position: Position,

    #[command(flatten)]
    rules: RuleArgs,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The rule's level and title, the record, and its command line, parents and login
    Text,
    /// The JSON record, with the same added
    Json,
}

pub fn run(args: Args) -> Result<Outcome> {
    let rules = args.rules.load()?;
    if args.list {
        let listed =
            rules.runnable().iter().filter(|rule| rule.raises_alerts && rule.level >= args.level);
        listed.into_iter().try_for_each(|rule| exit::print(row(rule, None, args.format)))?;
        return Ok(Outcome::Success);
    }
    let (has_audit_rules, is_narrowed) = args.input.audit_rules();
    let mut detector = Detector::new(&rules);
    detector.is_all_watched = is_narrowed;
    let sieve = rules.sieve();
    let wanted = Arc::new(move |call: &hk_event::Outline<'_>| has_audit_rules || sieve(call));
    let mut output = Output {
        args: &args,
        redactor: args.redaction.redactor(false)?,
        folder: if args.position.follow { Folder::live() } else { Folder::default() },
        start: Instant::now(),
        tallies: BTreeMap::new(),
        names_host: args.input.source.hosts()?.len() > 1,
    };
    let background = Background { from_start: false, wanted };
    let outcome = args.input.read(&args.position, Some(background), |item| match item {
        Item::Selected(events) => events.iter().try_for_each(|event| {
            detector.check(event).into_iter().try_for_each(|alert| output.add(alert))
        }),
        Item::Background(events) => {
            events.iter().for_each(|event| detector.observe(event));
            Ok(())
        }
        Item::CaughtUp => output.release(output.now() - FOLD_SECONDS),
    });
    // Alerts that were found before an error are still printed.
    detector.finish().into_iter().try_for_each(|alert| output.add(alert))?;
    output.finish(&rules).and(outcome)
}

struct Tally<'r> {
    rule: &'r Rule,
    matches: u64,
    first: i64,
    last: i64,
}

struct Output<'a> {
    args: &'a Args,
    redactor: Redactor,
    folder: Folder<'a>,
    start: Instant,
    /// The matches of each rule, keyed by the rule's address in memory.
    tallies: BTreeMap<*const Rule, Tally<'a>>,
    names_host: bool,
}

impl<'a> Output<'a> {
    fn now(&self) -> i64 {
        self.start.elapsed().as_secs().cast_signed()
    }

    fn add(&mut self, alert: Alert<'a>) -> Result<()> {
        let (rule, time) = (alert.rule, alert.event.time);
        if rule.level < self.args.level {
            return Ok(());
        }
        let tally =
            self.tallies.entry(rule).or_insert(Tally { rule, matches: 0, first: time, last: time });
        (tally.matches, tally.last) = (tally.matches + 1, time);
        match (self.args.summary, self.args.no_fold) {
            (true, _) => Ok(()),
            (_, true) => self.print(alert),
            _ => self
                .folder
                .add(alert, self.now())
                .into_iter()
                .try_for_each(|alert| self.print(alert)),
        }
    }

    fn release(&mut self, before: i64) -> Result<()> {
        self.folder.take_before(before).into_iter().try_for_each(|alert| self.print(alert))
    }

    /// Prints an alert. It is redacted only now, so that the rules see the original record.
    fn print(&self, mut alert: Alert<'_>) -> Result<()> {
        self.redactor.apply(&mut alert.event);
        let mut line = Vec::new();
        match self.args.format {
            Format::Text => alert.write_text(self.names_host, &mut line),
            Format::Json => json::write(&alert.event, &mut line),
        }
        exit::print(line)
    }

    fn finish(mut self, rules: &Rules) -> Result<()> {
        self.release(i64::MAX)?;
        let mut tallies: Vec<_> = self.tallies.values().collect();
        tallies.sort_by_key(|tally| (Reverse(tally.rule.level), tally.first));
        for tally in tallies.iter().filter(|_| self.args.summary) {
            exit::print(row(tally.rule, Some(tally), self.args.format))?;
        }
        let (run, skipped) = (rules.runnable().len(), rules.skipped.len());
        let matches: u64 = tallies.iter().map(|tally| tally.matches).sum();
        eprintln!("hkctl: rules run: {run}, not run: {skipped}, matches: {matches}");
        Ok(())
    }
}

/// Formats a rule's line for `--list`, or with its tally for `--summary`.
fn row(rule: &Rule, tally: Option<&Tally<'_>>, format: Format) -> String {
    let Rule { title, id, name, description, level, tags, .. } = rule;
    if format == Format::Json {
        let mut object = serde_json::json!({
            "rule": title, "rule_id": id, "rule_name": name, "level": level.name(), "tags": tags,
            "description": description, "matches": tally.map(|tally| tally.matches),
            "time": tally.map(|tally| rfc3339(tally.first)),
            "last_time": tally.map(|tally| rfc3339(tally.last)),
        });
        object
            .as_object_mut()
            .into_iter()
            .for_each(|members| members.retain(|_, value| !value.is_null()));
        return format!("{object}\n");
    }
    let second = |time| format!("{}Z", &rfc3339(time)[..19]);
    let counts =
        tally.map(|t| format!("{:>7}  {}  {}  ", t.matches, second(t.first), second(t.last)));
    let names: Vec<_> = name.iter().chain(id).take(1).cloned().chain(rule.techniques()).collect();
    let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    format!(
        "{:13} {}{}\n",
        level.name(),
        counts.unwrap_or_default(),
        escaped(format!("{title}{names}").as_bytes())
    )
}

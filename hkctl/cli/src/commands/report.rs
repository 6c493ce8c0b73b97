//! `hkctl report`

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hk_detect::provenance::Subject;
use hk_detect::provenance::report::{Report, Verification};
use hk_detect::sigma::Rules;
use hk_event::search::{RedactArgs, TimeRange};

use super::trace::{not_found, subjects};
use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item, Order};
use crate::progress::Progress;
use crate::rules::RuleArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl report --disk log.img --admin admin --out report.html
  hkctl report --archive logs --admin admin --since yesterday --trace 203.0.113.7 > report.html";

/// Writes one HTML page that opens with the incident, and can be searched offline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write it, in place of standard output. For several hosts, a folder for a page each
    #[arg(long, value_name = "FILE|DIR")]
    out: Option<PathBuf>,

    /// Draw what led to this and what came of it, ahead of any incident
    #[arg(long, value_name = "PATH|PID|ADDRESS", value_parser = subjects())]
    trace: Vec<Subject>,

    #[command(flatten)]
    rules: RuleArgs,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let rules = args.rules.load()?;
    if args.input.source.hosts()?.len() > 1 {
        let folder =
            args.out.as_ref().context("each host gets a page: give --out DIR, or --name")?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("cannot make the folder {}", folder.display()))?;
    }
    let (mut is_written, mut missing) = (false, None);
    let outcome = args.input.for_each_host(|input| {
        let (outcome, page) = render(&args, &rules, input)?;
        let Ok(page) = page.map_err(|subject| missing = Some(subject)) else { return Ok(outcome) };
        let path = args.out.as_ref().map(|out| match input.source.label() {
            Some(host) => out.join(format!("{host}.html")),
            None => out.clone(),
        });
        match path {
            None => exit::print(page)?,
            Some(path) => {
                save(&path, &page).with_context(|| format!("cannot write {}", path.display()))?
            }
        }
        is_written = true;
        Ok(outcome)
    })?;
    missing.filter(|_| !is_written).map_or(Ok(outcome), |subject| not_found(&subject, outcome))
}

/// Renders one host's page. The inner error is a subject that none of its records mentions.
fn render(args: &Args, rules: &Rules, input: &Input) -> Result<(Outcome, Result<String, Subject>)> {
    // Verify first, since reading the log updates the remembered checkpoint.
    let mut verification = verify(input)?;
    let mut report = Report::new(rules, args.redaction.redactor(false)?, args.trace.clone());
    let background = Background { from_start: false, wanted: Arc::new(|_| true) };
    let read = loop {
        let read = input.search(Order::Time, Some(background.clone()), &mut |item| {
            match item {
                Item::Selected(events) => events.into_iter().try_for_each(|it| report.add(it))?,
                Item::Background(events) => events.iter().for_each(|it| report.observe(it)),
                Item::CaughtUp => {}
            }
            Ok(())
        })?;
        if !report.wants_another_pass() {
            break read;
        }
    };
    verification.passed &= read == Outcome::Success;
    let outcome = if verification.passed { Outcome::Success } else { Outcome::Unverified };
    if outcome != read {
        let message = "verification failed outside the selected records; the report says where";
        exit::warn(input.source.label(), message);
    }
    Ok((outcome, report.finish(&verification)))
}

/// Verifies the log in a pass of its own, since a search skips what the filters leave out.
fn verify(input: &Input) -> Result<Verification> {
    let (mut log, progress) = (input.source.open()?, Progress::new(input.source.task("verifying")));
    let checked = log.verify_times(&input.filter.time.nanos(), progress.of_positions(&log))?;
    let findings = super::verify::lines(&log, &checked).into_iter().skip(1);
    let mut findings = Vec::from_iter(findings.map(|line| line.trim_start_matches("OK: ").into()));
    let TimeRange { since, until } = input.filter.time;
    if since.or(until).is_some() {
        let limit = "outside the report's time only the segments' headers were checked; \
                     `hkctl verify` reads their bodies too";
        findings.insert(0, limit.into());
    }
    Ok(Verification { passed: checked.faults.is_empty(), findings })
}

/// Writes the page. It overwrites only an earlier report, since a typo could name the log itself.
fn save(path: &Path, page: &str) -> Result<()> {
    let mut start = Vec::new();
    if fs::metadata(path).is_ok_and(|old| old.is_file() || old.file_type().is_block_device()) {
        File::open(path)?
            .take(page.lines().next().map_or(0, str::len) as u64)
            .read_to_end(&mut start)?;
    }
    ensure!(page.as_bytes().starts_with(&start), "it holds something other than a report");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    Ok(file.write_all(page.as_bytes())?)
}

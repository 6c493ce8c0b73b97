//! `hkctl report`

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use hk_detect::provenance::Subject;
use hk_detect::provenance::report::{Report, Verification};
use hk_event::search::RedactArgs;

use super::trace::{not_found, subjects};
use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item};
use crate::rules::RuleArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl report --disk log.img --admin admin --out report.html
  hkctl report --archive logs --admin admin --since yesterday --trace 203.0.113.7 > report.html";

/// Writes one HTML page that opens with the incident, and can be searched offline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write it, in place of standard output
    #[arg(long, value_name = "FILE")]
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
    // Reading skips what the filters leave out, and the verdict is on the whole log. It comes
    // first, since reading remembers the newest checkpoint.
    let mut log = args.input.source.open()?;
    let checked = log.verify(|_| ())?;
    let findings = super::verify::lines(&log, &checked).into_iter().skip(1);
    let findings = findings.map(|line| line.trim_start_matches("OK: ").to_owned()).collect();
    let mut verification = Verification { passed: checked.faults.is_empty(), findings };
    drop(log);

    let mut report = Report::new(&rules, args.redaction.redactor(false)?, args.trace.clone());
    let background = Background { from_start: false, wanted: Arc::new(|_| true) };
    let read = loop {
        let read = args.input.in_time_order(Some(background.clone()), &mut |item| {
            match item {
                Item::Selected(event) => report.add(event)?,
                Item::Background(event) => report.observe(&event),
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
        eprintln!("hkctl: verification failed outside the selected records; the report says where");
    }
    let page = match report.finish(&verification) {
        Ok(page) => page,
        Err(subject) => return not_found(&subject, outcome),
    };
    match &args.out {
        None => exit::print(page)?,
        Some(path) => {
            save(path, &page).with_context(|| format!("cannot write {}", path.display()))?
        }
    }
    Ok(outcome)
}

/// Replaces only an earlier report, since a slip of the hand could name the log itself.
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

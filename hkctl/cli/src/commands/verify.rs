//! `hkctl verify`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hk_evidence::witness::{Policy, Requirement, Witnessed};
use hk_evidence::{End, Log, Medium, Report, Rollback, files, keyfile, time};
use serde_json::{Value, json};

use super::verdict::{self, Format};
use crate::exit::Outcome;
use crate::progress::Progress;
use crate::source::SourceArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl verify --disk log.img --admin admin
  hkctl verify --host 192.0.2.7:4242 --admin admin --save-checkpoint web1.checkpoint
  hkctl verify --disk log.img --public-key web1.pub --checkpoint web1.checkpoint
  hkctl verify --archive logs/web1 --public-key web1.pub --witnesses policy --cosigned-within 1h";

/// Check that a log is unchanged, in order and from its host
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// If the log verifies, write its newest checkpoint here, to be kept elsewhere
    #[arg(long, value_name = "FILE")]
    save_checkpoint: Option<PathBuf>,

    /// With --save-checkpoint: write the public key that signed it here, for other tools
    #[arg(long, value_name = "FILE", requires = "save_checkpoint")]
    save_signer: Option<PathBuf>,

    /// Demand that a quorum of the witnesses in this C2SP policy has cosigned the log
    #[arg(long, value_name = "FILE")]
    witnesses: Option<PathBuf>,

    /// The checkpoint that they cosigned, from `hkctl cosign` [default: the archive's own]
    #[arg(long, value_name = "FILE", requires = "witnesses")]
    cosigned: Option<PathBuf>,

    /// Demand that they did so at most this long ago
    #[arg(long, value_name = "DURATION", requires = "witnesses")]
    #[arg(value_parser = hk_settings::units::parse_duration)]
    cosigned_within: Option<Duration>,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let policy = args.witnesses.as_deref().map(Policy::read).transpose()?;
    let names_a_checkpoint = args.save_checkpoint.is_some() || args.cosigned.is_some();
    args.source
        .for_each_host_or_one(names_a_checkpoint, |host| verify(&args, policy.as_ref(), host))
}

fn verify(args: &Args, policy: Option<&Policy>, source: &SourceArgs) -> Result<Outcome> {
    let mut log = source.open()?;
    let (file, within) = (args.cosigned.as_deref(), args.cosigned_within);
    let requirement =
        policy.map(|policy| Requirement::new(&mut log, policy, file, within)).transpose()?;
    let progress = Progress::new(source.task("verifying"));
    let report = log.verify_with(requirement.as_ref(), progress.of_positions(&log))?;
    drop(progress);
    let text = match args.format {
        Format::Text => lines(&log, &report).join("\n"),
        Format::Json => object(&log, &report).to_string(),
    };
    verdict::print(text + "\n")?;
    if !report.faults.is_empty() {
        return Ok(Outcome::Unverified);
    }
    if let Some(path) = &args.save_checkpoint {
        let newest = report.newest.context("the log has no checkpoint yet")?;
        files::write_output(path, log.note(&newest)?.as_bytes())?;
        if let Some((path, signer)) = args.save_signer.as_ref().zip(log.ledger().signer_of(&newest))
        {
            files::write_output(path, keyfile::public_pem(signer)?.as_bytes())?;
        }
    }
    Ok(Outcome::Success)
}

/// What verification found, with its verdict last.
pub fn lines(log: &Log, report: &Report) -> Vec<String> {
    let mut lines = vec![format!("host {} ({})", log.host_name(), hex::encode(log.host_id()))];
    let (signed, bytes) = (report.signed, report.bytes);
    lines.push(format!("{signed} segments are intact and signed, in {bytes} bytes"));
    if report.summary.earliest <= report.summary.latest {
        let [from, until] = [report.summary.earliest, report.summary.latest].map(time::text);
        lines.push(format!("they span {from} to {until}, by the host's clock"));
    }
    if report.unsigned > 0 && report.faults.is_empty() {
        lines.push(format!(
            "{} segments follow the last checkpoint, and await theirs",
            report.unsigned
        ));
    }
    if report.recovered > 0 {
        let count = report.recovered;
        lines
            .push(format!("{count} segments came from an emergency dump, and count as unverified"));
    }
    let replacements = log.ledger().disks.iter().skip(1).map(|disk| disk.start.tree.size());
    lines.extend(replacements.map(|size| format!("the disk was replaced before segment {size}")));
    lines.extend(log.ledger().prefaces.iter().map(|past| {
        format!(
            "the ledger lacks records up to epoch {}, for which the root key vouches",
            past.epoch
        )
    }));
    lines.extend(report.absences.iter().map(ToString::to_string));
    lines.extend(
        report.unclean_boots.iter().map(|boot| format!("boot {boot} ended in an unclean stop")),
    );
    match log.contents().medium {
        Medium::Disk { stopped: false } => {
            lines.push("the last boot is still running, or ended in an unclean stop".into());
        }
        Medium::Bundle(_) => {
            lines.push(format!("the bundle has the keys of {} segments", report.disclosed));
        }
        _ => {}
    }
    if report.faults.is_empty() {
        lines.push(match report.rollback {
            Rollback::NotChecked => "rollback was not checked: no checkpoint is remembered or given".into(),
            Rollback::Checked(size) => format!("the log holds the known checkpoint of {size} segments"),
            Rollback::Passed(size) => {
                format!("the log goes on past the known checkpoint of {size} segments, which it no longer holds")
            }
        });
        lines.extend(report.witnessed.iter().map(cosignatures));
        lines.push(conclusion(report));
    }
    lines.extend(report.faults.iter().map(|fault| format!("FAILED: {fault}")));
    lines
}

fn cosignatures(Witnessed { segments, by, .. }: &Witnessed) -> String {
    let by =
        Vec::from_iter(by.iter().map(|(name, when)| format!("{name} at {}", time::text(*when))));
    format!("segments {} to {} are cosigned by {}", segments.start, segments.end - 1, by.join(", "))
}

fn conclusion(report: &Report) -> String {
    let whole = match report.whole.map(|times| <[i64; 2]>::from(times).map(time::text)) {
        None => "has no signed record with a time".into(),
        Some([_, until]) if report.absences.is_empty() => format!("is proved whole up to {until}"),
        Some([from, until]) => {
            format!("lacks the entries listed above, but is proved whole from {from} up to {until}")
        }
    };
    let end = match report.end {
        End::Live | End::Given => "its end is proved",
        End::Shutdown => "that is a signed shutdown, and later boots may have been cut off",
        End::Open => "its end is NOT proved, and may have been cut off",
    };
    let witnessed = report.witnessed.as_ref().and_then(|witnessed| witnessed.until);
    let witnessed = witnessed.map(|until| format!("; it is witnessed up to {}", time::text(until)));
    format!("OK: the log verifies, and {whole}; {end}{}", witnessed.unwrap_or_default())
}

fn object(log: &Log, report: &Report) -> Value {
    let is_verified = report.faults.is_empty();
    let whole = report.whole.filter(|_| is_verified);
    let faults =
        report.faults.iter().map(|it| json!({"fault": it.flaw.name(), "detail": it.detail}));
    json!({
        "host": log.host_name(),
        "host_id": hex::encode(log.host_id()),
        "verified": is_verified,
        "whole_from": whole.map(|(from, _)| time::text(from)),
        "whole_until": whole.map(|(_, until)| time::text(until)),
        "end": match report.end {
            End::Live => "live",
            End::Given => "checkpoint",
            End::Shutdown => "shutdown",
            End::Open => "open",
        },
        "end_proved": is_verified && matches!(report.end, End::Live | End::Given),
        "signed_segments": report.signed,
        "unsigned_segments": report.unsigned,
        "recovered_segments": report.recovered,
        "unclean_boots": report.unclean_boots,
        "ledger_lacks_until": log.ledger().prefaces.last().map(|past| past.epoch),
        "witnessed": report.witnessed.as_ref().map(|Witnessed { segments, until, by }| json!({
            "first_segment": segments.start,
            "last_segment": segments.end - 1,
            "until": until.map(time::text),
            "by": Vec::from_iter(by.iter().map(|(name, when)| json!({"witness": name, "time": time::text(*when)}))),
        })),
        "absences": Vec::from_iter(report.absences.iter().map(ToString::to_string)),
        "faults": Vec::from_iter(faults),
    })
}

//! From a log, and a live host's quote, to a verdict.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_abi::linux::HEARTBEAT_MILLIS;
use hk_event::Cursor;
use hk_event::decode::Tail;
use hk_evidence::{Log, Reader};
use hk_wire::Claims;
use serde::Serialize;

use crate::attest::finding::{Check, Finding};
use crate::attest::judge::{Judge, Memory};
use crate::attest::policy::Policy;

const SILENT_NANOS: u64 = 10 * HEARTBEAT_MILLIS as u64 * 1_000_000;

/// What a log is to be judged by. A verdict is remembered for each different question.
pub struct Question<'a> {
    pub policy: &'a Policy,
    /// Earlier boots are not judged.
    pub from_boot: u64,
    /// Holds the known-good programs.
    pub root: Option<PathBuf>,
    /// Where verdicts are remembered. Without it the whole log is judged.
    pub folder: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub trusted: bool,
    pub host: String,
    pub host_id: String,
    pub policy_sha256: String,
    /// Whether the host answered a nonce just now.
    pub fresh: bool,
    pub records: u64,
    /// How many of them the last verdict had not seen.
    pub new_records: u64,
    /// The branches that were traced.
    pub edges: u64,
    pub findings: Vec<Finding>,
    pub more_findings: u64,
}

impl Question<'_> {
    /// Judges the log. It must have been opened after a live host made its `claims`.
    pub fn answer(&self, log: Log, claims: Option<&Claims>) -> Result<Verdict> {
        let policy_sha256 = hex::encode(self.policy.sha256()?);
        let with = if self.root.is_some() { "-traces" } else { "" };
        let name = format!("verdict-v1-{policy_sha256}-{}{with}.json", self.from_boot);
        let path = self.folder.as_ref().map(|folder| folder.join(name));
        let memory = path.as_deref().map(recall).transpose()?.unwrap_or_default();
        let (after, judged) =
            (memory.cursor.as_deref().map(str::parse::<Cursor>).transpose()?, memory.records);

        let mut judge = Judge::new(self.policy, self.root.clone(), memory);
        let mut all_signed = true;
        let reader = Tail::new(log, after, false).finish(|event| {
            if event.boot >= self.from_boot {
                all_signed &= event.verified;
                judge.observe(&event);
                judge.memory.cursor = Some(event.cursor.to_string());
            }
            Ok(())
        })?;
        let unjudged = |absence: &&hk_evidence::Absence| {
            let resume = judge.first_position.or(after.map(|cursor| cursor.resume));
            resume.is_some_and(|resume| absence.until.position > resume)
        };
        let lost: Vec<_> = reader
            .absences()
            .iter()
            .filter(unjudged)
            .map(|absence| format!("never judged: {absence}"))
            .collect();
        lost.into_iter().for_each(|detail| judge.add(Finding::new(Check::Evidence, detail)));

        // The findings from here on may be gone next time, or be true only of this copy of the log.
        // So they are not remembered.
        let mut transient = unread(&reader);
        if let Some(path) = path.filter(|_| all_signed && transient.is_empty()) {
            remember(&path, &judge.memory)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if !judge.is_recording() {
            transient.push(Finding::new(Check::Silence, "recording has not started"));
        }
        transient.extend(claims.into_iter().flat_map(|claims| self.doubts(claims, &reader)));

        let Memory { records, edges, mut findings, more_findings, .. } = judge.memory;
        findings.extend(transient);
        Ok(Verdict {
            trusted: findings.is_empty(),
            host: hk_event::text::escaped(reader.log().host_name().as_bytes()),
            host_id: hex::encode(reader.log().host_id()),
            policy_sha256,
            fresh: claims.is_some(),
            records,
            new_records: records - judged,
            edges,
            findings,
            more_findings,
        })
    }

    fn doubts(&self, claims: &Claims, reader: &Reader) -> Vec<Finding> {
        let (machine, log) = (&claims.machine, reader.log());
        let is_ours =
            claims.host == log.host_id() && log.ledger().signer_of(&claims.checkpoint).is_some();
        let is_read =
            log.contents().extents.last().is_some_and(|held| held.end >= claims.checkpoint.end());
        let is_silent = machine.last_heartbeat == 0
            || claims.now.saturating_sub(machine.last_heartbeat) > SILENT_NANOS;
        let doubts = [
            (
                !is_ours || !is_read,
                Check::Evidence,
                "the log does not reach the checkpoint in the host's report",
            ),
            (
                claims.disk_failed,
                Check::Evidence,
                "the log disk has failed, so the newest records cannot be read",
            ),
            (is_silent, Check::Silence, "the collector is silent"),
            (machine.doubt_since != 0, Check::Silence, "the monitor doubts this boot's records"),
            (
                machine.violations > 0,
                Check::Violation,
                "the monitor has refused Linux in this boot",
            ),
        ];
        let unlisted = machine.measured.named().into_iter().filter_map(|(name, digest)| {
            let digest = hex::encode(digest);
            let detail = format!("the running {} is not listed: {digest}", name.replace('_', " "));
            (!self.policy.allows_boot(name, &digest)).then(|| Finding::new(Check::Boot, detail))
        });
        let raised = doubts.into_iter().filter(|(raised, ..)| *raised);
        raised.map(|(_, check, detail)| Finding::new(check, detail)).chain(unlisted).collect()
    }
}

fn unread(reader: &Reader) -> Vec<Finding> {
    let faults = reader.faults().into_iter().map(|fault| format!("verification failed: {fault}"));
    let locked =
        (reader.locked() > 0).then(|| format!("this key cannot open {} segments", reader.locked()));
    faults.chain(locked).map(|detail| Finding::new(Check::Evidence, detail)).collect()
}

fn recall(path: &Path) -> Result<Memory> {
    let read = || match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Memory::default()),
        bytes => anyhow::Ok(serde_json::from_slice(&bytes?)?),
    };
    read().with_context(|| format!("cannot read the last verdict, {}", path.display()))
}

fn remember(path: &Path, memory: &Memory) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    file.write_all(&serde_json::to_vec(memory)?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let word = if self.trusted { "trusted" } else { "NOT TRUSTED" };
        let when = if self.fresh { "now" } else { "as far as this log goes" };
        writeln!(f, "{} is {word} {when}.", self.host)?;
        writeln!(
            f,
            "{} records judged, {} of them new; {} traced edges.",
            self.records, self.new_records, self.edges
        )?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "- {finding}"))?;
        if self.more_findings > 0 {
            writeln!(f, "- and {} more", self.more_findings)?;
        }
        Ok(())
    }
}

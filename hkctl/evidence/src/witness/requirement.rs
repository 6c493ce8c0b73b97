//! Checks that a quorum of witnesses has cosigned the log that was read.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hk_store::Hash;

use super::{Cosigned, Policy};
use crate::fault::{Fault, Flaw};
use crate::log::Log;
use crate::source::Medium;
use crate::time;

/// A reader's requirement that a quorum of witnesses has cosigned the log.
pub struct Requirement<'a> {
    policy: &'a Policy,
    /// The cosigned checkpoint. An archive's own file is evidence, so its loss is a fault.
    cosigned: Result<Cosigned, Fault>,
    within: Option<Duration>,
    is_bundle: bool,
}

/// What verification found at the checkpoint of [`Requirement::required_size`].
pub(crate) struct Reached {
    /// The root of the segments as they were read, and not as the checkpoint claims it.
    pub root: Hash,
    /// The segments that lead up to the checkpoint with no gap.
    pub segments: Range<u64>,
    pub until: Option<i64>,
}

/// What a quorum of witnesses vouches for.
#[derive(Debug)]
pub struct Witnessed {
    pub segments: Range<u64>,
    /// The time of their last record, by the host's clock.
    pub until: Option<i64>,
    /// Each witness that cosigned, and when, by its own clock.
    pub by: Vec<(String, i64)>,
}

impl<'a> Requirement<'a> {
    /// `file` has the cosigned checkpoint, unless `log` is an archive with its own. With `within`,
    /// a quorum must have cosigned no longer ago than that.
    pub fn new(
        log: &mut Log,
        policy: &'a Policy,
        file: Option<&Path>,
        within: Option<Duration>,
    ) -> Result<Self> {
        let mut cosigned = match file {
            Some(file) => Ok(Cosigned::read(file)?),
            None => {
                let own = log
                    .cosigned_path()
                    .context("give --cosigned FILE: only an archive has its own")?;
                Cosigned::read(&own).map_err(|error| Flaw::Unwitnessed.at(format!("{error:#}")))
            }
        };
        let is_bundle = matches!(log.contents.medium, Medium::Bundle(_));
        if let Ok(Cosigned { host, proof, .. }) = &mut cosigned {
            let is_ours = file.is_none() || *host == log.host_id();
            ensure!(is_ours, "the cosigned checkpoint is of another host, {}", hex::encode(host));
            // Only a bundle may end early. For any other source, a proof would hide a rollback.
            proof.take_if(|_| !is_bundle);
        }
        // A forwarder may have had a later checkpoint cosigned since the log was opened.
        log.refresh()?;
        Ok(Self { policy, cosigned, within, is_bundle })
    }

    /// The size of the checkpoint that the log must hold.
    pub(crate) fn required_size(&self) -> Option<u64> {
        let Cosigned { checkpoint, proof, .. } = self.cosigned.as_ref().ok()?;
        Some(proof.as_ref().map_or(checkpoint.mark.size, |proof| proof.old))
    }

    /// Checks the requirement against the log of `host`, which has `size` signed segments.
    pub(crate) fn check(
        &self,
        host: &Hash,
        size: u64,
        reached: Option<Reached>,
    ) -> Result<Witnessed, Fault> {
        let cosigned = self.cosigned.as_ref().map_err(Clone::clone)?;
        if cosigned.host != *host {
            return Err(Flaw::Unwitnessed.at("the cosigned checkpoint is of another host"));
        }
        let by = self.quorum(cosigned)?;
        let Cosigned { checkpoint, proof, .. } = cosigned;
        let required_size = self.required_size().unwrap_or_default();
        let Some(Reached { root, segments, until }) = reached else {
            let lacks =
                format!("the log lacks the cosigned checkpoint of {required_size} segments");
            return Err(if self.is_bundle {
                Flaw::Unwitnessed
                    .at(format!("{lacks}: `hkctl cosign --for-bundle` makes one for it"))
            } else if size < required_size {
                Flaw::RolledBack.at(format!("{lacks}: it ends at {size}"))
            } else {
                Flaw::Unwitnessed.at(lacks)
            });
        };
        match proof.as_ref().map_or(root == checkpoint.mark.root, |it| it.leads(&root, checkpoint))
        {
            true => Ok(Witnessed { segments, until, by }),
            false => Err(Flaw::Rewritten.at(format!(
                "the first {required_size} segments are not those that the witnesses cosigned"
            ))),
        }
    }

    fn quorum(&self, cosigned: &Cosigned) -> Result<Vec<(String, i64)>, Fault> {
        let (mut times, mut by) = (Vec::new(), Vec::new());
        for witness in &self.policy.witnesses {
            let found = witness.key.find(&cosigned.note, cosigned);
            let found = found
                .map_err(|error| Flaw::Unwitnessed.at(format!("{}: {error}", witness.name)))?;
            by.extend(found.as_ref().map(|&(_, time)| (witness.name.clone(), time)));
            times.push(found.map(|(_, time)| time));
        }
        let Some(when) = self.policy.quorum_time(&times) else {
            let names = Vec::from_iter(by.iter().map(|(name, _)| &**name)).join(", ");
            let names = if names.is_empty() { "none of the policy's witnesses" } else { &names };
            return Err(
                Flaw::Unwitnessed.at(format!("the checkpoint has no quorum: {names} cosigned it"))
            );
        };
        let age = Duration::from_nanos(time::now().saturating_sub(when).max(0) as u64);
        match self.within.is_some_and(|within| age > within) {
            true => Err(Flaw::Unwitnessed
                .at(format!("a quorum cosigned too long ago, at {}", time::text(when)))),
            false => Ok(by),
        }
    }
}

//! Filling one host's folder of an archive, and vouching for what it holds.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_store::Hash;
use hk_store::checkpoint::Checkpoint;

use super::chunks::Chunks;
use super::{Archive, Extent, Head, LEDGER, read_or_zeros};
use crate::absence::Excuse;
use crate::admin::Admin;
use crate::chain::Step;
use crate::fault::Flaw;
use crate::log::Log;
use crate::orders::Cut;
use crate::reader::check_body;
use crate::source::Window;
use crate::walk::Walk;
use crate::{files, time};

/// A fetch that is cut off repeats at most about this much.
const COMMIT_BYTES: u64 = 4 << 20;
/// The ledger's records are chained, so its last signature stands for all of it.
const LEDGER_TAIL_BYTES: u64 = 64;

/// The right to change a host's folder. Each change takes the folder's lock.
pub struct Custody {
    pub(super) folder: PathBuf,
    pub(super) admin: Admin,
}

impl Custody {
    /// Makes the folder of `log`'s host in the archive at `root`, if it is not there.
    pub fn open(root: &Path, log: &Log, admin: &Admin) -> Result<Self> {
        let id = hex::encode(log.host_id());
        let is_own_folder = Head::read(root)?.is_some_and(|head| head.host == log.host_id());
        let folder = if is_own_folder { root.into() } else { root.join(&id) };
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        if !is_own_folder {
            // A convenience: the name may be taken, or the file system may have no links.
            std::os::unix::fs::symlink(id, root.join(log.host_name())).ok();
        }
        Ok(Self { folder: folder.canonicalize()?, admin: admin.clone() })
    }

    /// Of a folder that exists, named as for [`Archive::open`].
    pub fn of(path: &Path, admin: &Admin) -> Result<Self> {
        Ok(Self { folder: Archive::open(path)?.folder, admin: admin.clone() })
    }

    pub fn read(&self) -> Result<Log> {
        Log::open(Box::new(Archive::open(&self.folder)?), self.admin.clone().into())
    }

    pub fn read_host(root: &Path, host: &Hash, admin: &Admin) -> Result<Log> {
        Self::of(&root.join(hex::encode(host)), admin)?.read()
    }

    pub(super) fn lock(&self) -> Result<File> {
        files::lock(&self.folder.join("lock"))
    }

    /// Copies what `log` has gained, as far as it verifies, and returns how many bytes that was.
    /// `progress` gets the bytes done and the bytes in all.
    pub fn fetch(&self, log: &mut Log, mut progress: impl FnMut(u64, u64)) -> Result<u64> {
        let _lock = self.lock()?;
        let mut head =
            Head::read(&self.folder)?.unwrap_or(Head { host: log.host_id(), ..Head::default() });
        // Another fetch may have gone further than this look at the source.
        if log.contents.end < head.end.position || log.contents.ledger_len < head.ledger_len {
            log.refresh()?;
        }
        self.check_continuity(&head, log)?;
        if head.ledger_len < log.ledger.bytes().len() as u64 {
            self.append_ledger(&mut head, log)?;
        }

        let first =
            log.contents.extents.first().map_or(0, |held| held.start).max(head.end.position);
        let total = log.contents.end.saturating_sub(first);
        let (mut walk, mut window) = (Walk::thorough(&head.end), Window::default());
        let mut copy = Copy {
            extents: head.extents.clone(),
            chunks: Chunks::new(&self.folder),
            newest: None,
            bytes: 0,
        };
        let mut committed = 0;
        let outcome = (|| {
            while let Some(step) = walk.next(log)? {
                let skips_a_disk = walk
                    .absences
                    .iter()
                    .any(|absence| matches!(absence.excuse, Excuse::OnEarlierDisk));
                ensure!(
                    !skips_a_disk || head.extents.is_empty(),
                    "the archive lacks the end of the disk that this one replaced: fetch that with --disk first"
                );
                match step {
                    Step::Segment(judged) if judged.signed => {
                        let header = &judged.header;
                        let body = window.get(
                            &mut *log.source,
                            header.body_position()..header.end(),
                            || walk.horizon(header.end()),
                        )?;
                        check_body(header, body)?;
                        copy.append(header.position, &[&header.to_bytes(), body].concat())?;
                        progress(header.end() - first, total);
                    }
                    Step::Checkpoint(checkpoint, Some(end))
                        if copy.reaches(checkpoint.mark.position) =>
                    {
                        copy.append(checkpoint.mark.position, &checkpoint.to_bytes())?;
                        (head.end, head.extents, copy.newest) =
                            (end, copy.extents.clone(), Some(checkpoint));
                        if copy.bytes - committed >= COMMIT_BYTES {
                            committed = copy.bytes;
                            self.commit(&head, &mut copy, log)?;
                        }
                    }
                    _ => break,
                }
            }
            log.faults(&walk).into_iter().next().map_or(Ok(()), |fault| Err(fault.into()))
        })();
        // What verified before a fault or a broken connection is kept.
        self.commit(&head, &mut copy, log)?;
        outcome.and_then(|()| log.remember(&walk)).map(|()| copy.bytes)
    }

    fn check_continuity(&self, head: &Head, log: &Log) -> Result<()> {
        ensure!(head.host == log.host_id(), "{} is another host's", self.folder.display());
        let tail =
            head.ledger_len.saturating_sub(LEDGER_TAIL_BYTES) as usize..head.ledger_len as usize;
        let ours = read_or_zeros(&self.folder.join(LEDGER), tail.start as u64, tail.len())?;
        let fault = match &log.ledger.fault {
            Some(fault) => fault.clone(),
            None if log.ledger.bytes().get(tail) != Some(&ours) => {
                Flaw::RolledBack.at("the source's ledger does not go on from the archive's")
            }
            None if log.contents.end < head.end.position => {
                let (end, size) = (log.contents.end, head.end.tree.size());
                Flaw::RolledBack.at(format!(
                    "the source ends at position {end}, but the archive holds {size} segments"
                ))
            }
            None => return Ok(()),
        };
        Err(fault.into())
    }

    fn append_ledger(&self, head: &mut Head, log: &Log) -> Result<()> {
        let (path, bytes) = (self.folder.join(LEDGER), log.ledger.bytes());
        let written =
            File::options().write(true).create(true).truncate(false).open(&path).and_then(|file| {
                file.write_all_at(&bytes[head.ledger_len as usize..], head.ledger_len)?;
                file.sync_all()
            });
        written.with_context(|| format!("cannot write {}", path.display()))?;
        head.ledger_len = bytes.len() as u64;
        head.write(&self.folder)
    }

    fn commit(&self, head: &Head, copy: &mut Copy, log: &Log) -> Result<()> {
        let Some(checkpoint) = copy.newest.take() else { return Ok(()) };
        copy.chunks.sync()?;
        // The host's clock is Linux's word. This one bounds when the records were made.
        let (now, mark) = (time::text(time::now()), checkpoint.mark);
        let mut receipts =
            File::options().append(true).create(true).open(self.folder.join("receipts"))?;
        receipts
            .write_all(format!("{now} {} {}\n", mark.size, hex::encode(mark.root)).as_bytes())?;
        head.write(&self.folder)?;
        self.admin.memory(&head.host, Some(&self.folder)).keep(&checkpoint, &log.note(&checkpoint)?)
    }

    /// Like [`Log::plan_prune`], but only of what the archive holds, and that verifies now.
    pub fn plan_prune(&self, log: &mut Log, limit: u64, before: i64) -> Result<Option<Cut>> {
        let Some(head) = Head::read(&self.folder)? else { return Ok(None) };
        let Some(cut) = log.plan_prune(limit.min(head.end.position), before)? else {
            return Ok(None);
        };
        self.check_holds(&cut).context("the archive's copy is not whole, so nothing is pruned")?;
        Ok(Some(cut))
    }

    fn check_holds(&self, cut: &Cut) -> Result<()> {
        let mut archive = self.read()?;
        let (mut walk, mut window) = (Walk::quick(cut.from, false), Window::default());
        let mut ends_alike = false;
        while let Some(step) = walk.next(&mut archive)? {
            let Step::Segment(judged) = step else { continue };
            let header = &judged.header;
            if header.position >= cut.until.position {
                // What an administrator has expired from the archive is not owed to it.
                ends_alike |= walk
                    .absences
                    .iter()
                    .any(|absence| absence.until.position >= cut.until.position);
                break;
            }
            let range = header.body_position()..header.end();
            check_body(
                header,
                window.get(&mut *archive.source, range, || walk.horizon(header.end()))?,
            )?;
            ends_alike = judged.signed && header.leaf() == cut.until.last;
        }
        archive.faults(&walk).into_iter().next().map_or(Ok(()), Err)?;
        ensure!(
            ends_alike,
            "it does not hold the host's segments before {}",
            cut.until.tree.size()
        );
        Ok(())
    }
}

/// The entries of one fetch, which count once a head names them.
struct Copy {
    extents: Vec<Extent>,
    chunks: Chunks,
    /// The last checkpoint copied, until it is committed.
    newest: Option<Checkpoint>,
    bytes: u64,
}

impl Copy {
    fn reaches(&self, position: u64) -> bool {
        self.extents.last().is_some_and(|last| last.end == position)
    }

    fn append(&mut self, position: u64, entry: &[u8]) -> Result<()> {
        self.chunks.write(position, entry)?;
        let start =
            self.extents.pop_if(|last| last.end == position).map_or(position, |last| last.start);
        self.extents.push(Extent { start, end: position + entry.len() as u64 });
        self.bytes += entry.len() as u64;
        Ok(())
    }
}

//! Fetches a host's log into its folder of an archive, and says what the host may then prune.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_store::Hash;
use hk_store::checkpoint::Checkpoint;

use super::chunks::Chunks;
use super::head::{Extent, Head};
use super::ledgers::{self, LedgerFile};
use super::receipts::Receipts;
use super::source::{Archive, is_host_folder};
use crate::absence::{self, Explanation};
use crate::admin::{Admin, Host};
use crate::chain::Step;
use crate::fault::{Fault, Flaw};
use crate::files::{self, read_or_zeros};
use crate::ledger::TAIL_BYTES;
use crate::log::Log;
use crate::orders::Cut;
use crate::reader::check_body;
use crate::source::{Medium, Window};
use crate::walk::Walk;

/// A fetch that is cut off repeats at most about this much.
const COMMIT_BYTES: u64 = 4 << 20;

/// One host's folder of an archive, opened for writing. Each change takes the folder's lock.
pub struct Custody {
    pub(super) folder: PathBuf,
    pub(super) admin: Admin,
}

impl Custody {
    /// Makes the folder of `log`'s host in the archive at `root`, if it is not there.
    pub fn open(root: &Path, log: &Log, admin: &Admin) -> Result<Self> {
        let id = hex::encode(log.host_id());
        let is_own_folder = is_host_folder(root) && Archive::owner(root)? == Some(log.host_id());
        let folder = if is_own_folder { root.into() } else { root.join(&id) };
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        if !is_own_folder {
            // A convenience: the name may be taken, or the file system may have no links.
            std::os::unix::fs::symlink(id, root.join(log.host_name())).ok();
        }
        Ok(Self { folder: folder.canonicalize()?, admin: admin.clone() })
    }

    /// Opens a folder that exists. `path` is as for [`Archive::open`].
    pub fn of(path: &Path, admin: &Admin) -> Result<Self> {
        Ok(Self { folder: Archive::only_host_in(path)?, admin: admin.clone() })
    }

    /// The archived log.
    pub fn read(&self) -> Result<Log> {
        Log::open(Box::new(Archive::open(&self.folder)?), self.admin.clone().into())
    }

    /// The archived log of one host of the archive at `root`.
    pub fn read_host(root: &Path, host: &Hash, admin: &Admin) -> Result<Log> {
        Self::of(&root.join(hex::encode(host)), admin)?.read()
    }

    pub(super) fn lock(&self) -> Result<File> {
        files::lock(&self.folder.join("lock"))
    }

    /// Copies what `log` has gained, as far as it verifies, and returns how many bytes that was.
    /// `progress` gets the bytes done and the bytes in all. It fails on a small file that needs
    /// [`Self::mend`].
    pub fn fetch(&self, log: &mut Log, mut progress: impl FnMut(u64, u64)) -> Result<u64> {
        let _lock = self.lock()?;
        let mut head = match is_host_folder(&self.folder) {
            true => Head::read(&self.folder)?,
            false => Head { host: log.host_id(), ..Head::default() },
        };
        if log.remembered.is_some() && self.was_replaced(log)? {
            log.remembered = None;
        }
        // Another fetch may have gone further than this look at the source.
        let tail = self.ledger_tail(&head)?;
        let is_ahead = !tail.is_empty() && log.ledger.after(&tail).is_none();
        if is_ahead || log.contents.end < head.end.position {
            log.refresh()?;
        }
        let new = self.check_continuity(&head, &tail, log)?;
        // This comes before the ledger grows, since the old disk could not be fetched after that.
        let first = log.contents.start().max(head.end.position);
        let skipped = absence::explain(&log.ledger, &log.contents, head.end.position, first);
        let skips_a_disk = skipped
            .iter()
            .flatten()
            .any(|absence| matches!(absence.explanation, Explanation::OnEarlierDisk));
        ensure!(
            !skips_a_disk || head.extents.is_empty(),
            "the archive lacks the end of the disk that this one replaced: fetch that with --disk first"
        );
        if !new.is_empty() {
            ledgers::append(&self.folder, new, head.ledger_len)?;
            head.ledger_len += new.len() as u64;
            head.write(&self.folder)?;
        }

        let total = log.contents.end.saturating_sub(first);
        let (mut walk, mut window) = (Walk::thorough(&head.end), Window::default());
        let mut transfer = Transfer {
            extents: head.extents.clone(),
            chunks: Chunks::new(&self.folder),
            newest: None,
            bytes: 0,
        };
        let mut committed = 0;
        let outcome = (|| {
            while let Some(step) = walk.next(log)? {
                let Some((position, bytes)) = entry_bytes(&step, log, &walk, &mut window)? else {
                    break;
                };
                match step {
                    Step::Segment(judged) => {
                        transfer.append(position, &bytes)?;
                        progress(judged.header.end() - first, total);
                    }
                    Step::Checkpoint(checkpoint, Some(end)) if transfer.reaches(position) => {
                        transfer.append(position, &bytes)?;
                        (head.end, head.extents, transfer.newest) =
                            (end, transfer.extents.clone(), Some(checkpoint));
                        if transfer.bytes - committed >= COMMIT_BYTES {
                            committed = transfer.bytes;
                            self.commit(&head, &mut transfer, log)?;
                        }
                    }
                    _ => break,
                }
            }
            anyhow::Ok(log.ensure_no_fault(&walk)?)
        })();
        // What verified before a fault or a broken connection is kept.
        self.commit(&head, &mut transfer, log)?;
        outcome.and_then(|()| log.remember(&walk)).map(|()| transfer.bytes)
    }

    /// Whether `log` is a disk that the admin folder knows to have been replaced. Such a disk
    /// cannot hold its successor's checkpoints.
    fn was_replaced(&self, log: &Log) -> Result<bool> {
        let is_later = |host: Host| log.ledger.disks.iter().all(|disk| disk.tls != host.tls);
        Ok(matches!(log.contents.medium, Medium::Disk { .. })
            && self.admin.host(&log.host_id())?.is_some_and(is_later))
    }

    fn ledger_tail(&self, head: &Head) -> Result<Vec<u8>> {
        let len = head.ledger_len.min(TAIL_BYTES as u64);
        read_or_zeros(&self.folder.join(ledgers::FILE), head.ledger_len - len, len as usize)
    }

    /// Returns the records of the source's ledger that follow the archive's, which end in `tail`.
    fn check_continuity<'a>(&self, head: &Head, tail: &[u8], log: &'a Log) -> Result<&'a [u8]> {
        ensure!(head.host == log.host_id(), "{} is another host's", self.folder.display());
        log.ledger.fault.clone().map_or(Ok(()), Err)?;
        let new = match log.ledger.after(tail) {
            Some(new) => new,
            None if tail.is_empty() => log.ledger.bytes(),
            None => self.check_sequel(head, log.ledger.bytes()).map(|()| log.ledger.bytes())?,
        };
        if log.contents.end < head.end.position {
            let (end, size) = (log.contents.end, head.end.tree.size());
            let cause =
                format!("the source ends at position {end}, but the archive holds {size} segments");
            return Err(Flaw::RolledBack.at(cause).into());
        }
        Ok(new)
    }

    /// Checks that `sequel`, a ledger that lacks the archive's last record, was pruned past that
    /// record.
    fn check_sequel(&self, head: &Head, sequel: &[u8]) -> Result<()> {
        let own = LedgerFile::read(&self.folder, Some(head.ledger_len))?;
        own.damage.map_or(Ok(()), Err)?;
        let whole = ledgers::check(&own.bytes);
        let mut whole = whole
            .filter(|whole| whole.bytes().len() as u64 == head.ledger_len)
            .ok_or_else(|| Fault::damaged(&own.path, "is not whole"))?;
        whole.extend(sequel, 0);
        let cause = "the source's ledger does not go on from the archive's";
        whole.fault.map_or(Ok(()), |_| Err(Flaw::RolledBack.at(cause).into()))
    }

    fn commit(&self, head: &Head, transfer: &mut Transfer, log: &Log) -> Result<()> {
        let Some(checkpoint) = transfer.newest.take() else { return Ok(()) };
        transfer.chunks.sync()?;
        Receipts::new(&self.folder).add(&checkpoint.mark)?;
        head.write(&self.folder)?;
        self.admin
            .checkpoint_file(&head.host, Some(&self.folder))
            .keep(&checkpoint, &log.note(&checkpoint)?)
    }

    /// Like [`Log::plan_prune`], but only of what the archive holds, and that verifies now.
    pub fn plan_prune(&self, log: &mut Log, limit: u64, before: i64) -> Result<Option<Cut>> {
        const NOT_WHOLE: &str = "nothing is pruned until `hkctl fetch` has mended the archive";
        if !is_host_folder(&self.folder) {
            return Ok(None);
        }
        let mut archive = self.read().context(NOT_WHOLE)?;
        archive.ensure_opened_cleanly().context(NOT_WHOLE)?;
        let Some(cut) = log.plan_prune(limit.min(archive.contents.end), before)? else {
            return Ok(None);
        };
        Self::check_holds(&mut archive, &cut).context(NOT_WHOLE)?;
        Ok(Some(cut))
    }

    fn check_holds(archive: &mut Log, cut: &Cut) -> Result<()> {
        let (mut walk, mut window) = (Walk::thorough_from(cut.from), Window::default());
        let mut ends_alike = false;
        while let Some(step) = walk.next(archive)? {
            let Step::Segment(judged) = step else { continue };
            let header = &judged.header;
            if header.position >= cut.until.position {
                // The archive need not hold what an administrator has expired from it.
                ends_alike |= walk
                    .absences
                    .iter()
                    .any(|absence| absence.until.position >= cut.until.position);
                break;
            }
            let range = header.body_position()..header.end();
            let body = window.get(&mut *archive.source, range, || walk.horizon(header.end()))?;
            check_body(header, body).map_err(|fault| archive.source.locate(fault))?;
            ends_alike = judged.signed && header.leaf() == cut.until.last;
        }
        archive.ensure_no_fault(&walk)?;
        ensure!(
            ends_alike,
            "it does not hold the host's segments before {}",
            cut.until.tree.size()
        );
        Ok(())
    }
}

/// The position and the bytes of a step's entry, if a signature covers it.
pub(super) fn entry_bytes(
    step: &Step,
    log: &mut Log,
    walk: &Walk,
    window: &mut Window,
) -> Result<Option<(u64, Vec<u8>)>> {
    Ok(match step {
        Step::Segment(judged) if judged.signed => {
            let header = &judged.header;
            let range = header.body_position()..header.end();
            let body = window.get(&mut *log.source, range, || walk.horizon(header.end()))?;
            check_body(header, body)?;
            Some((header.position, [&header.to_bytes(), body].concat()))
        }
        Step::Segment(_) => None,
        Step::Checkpoint(checkpoint, _) => Some((checkpoint.mark.position, checkpoint.to_bytes())),
    })
}

/// The entries that one fetch has written. They count once a head names them.
struct Transfer {
    extents: Vec<Extent>,
    chunks: Chunks,
    /// The last checkpoint copied, until it is committed.
    newest: Option<Checkpoint>,
    bytes: u64,
}

impl Transfer {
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

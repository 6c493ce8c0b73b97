//! SHA-256 of files, remembered until they may have changed.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use hk_lane::{Kernel, Task as _};

use crate::device::setup;
use crate::guard;
use crate::linux::layout::{File, FileSystem, Task, constant};
use crate::linux::sys::{self, Version};
use crate::linux::{EIO, Linux, check};
use crate::table::Table;

const MAX_FILE_BYTES: u64 = 1 << 30;
/// With this many in each of the table's buckets, it holds 16,384 hashes.
const BUCKET_LEN: usize = 16;
/// How much is always hashed for a mapping.
const CHEAP_BYTES: u64 = 64 * 1024;
/// A library that may be changing is hashed whole up to this size, or if an eighth of it is mapped.
const SMALL_LIBRARY_BYTES: u64 = 4 << 20;
/// The back-off after more has been hashed of a mapped file: a hundred times as long as that took.
const BACKOFF_NANOS_PER_BYTE: u64 = 100;

pub type Digest = [u8; 32];

#[derive(Clone, Copy, Default)]
pub struct Hash {
    pub digest: Option<Digest>,
    /// Whether it was computed just now.
    pub is_fresh: bool,
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// What the file was when it was last hashed.
    version: Version,
    /// Its digest, if any change since then is sure to show.
    digest: Option<Digest>,
    /// The uptime at which its back-off ends.
    backoff_ends: u64,
}

static CAN_HASH: AtomicBool = AtomicBool::new(false);
static KNOWN: Table<Known> = Table::new();
/// How often each device was unmounted. Another image on it may have the same inodes, sizes and
/// times.
static UNMOUNTS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

pub fn start() {
    CAN_HASH.store(setup().hashes != 0 && sys::hk_start_hashing(), Release);
}

fn unmounts(of: FileSystem) -> &'static AtomicU64 {
    &UNMOUNTS[(of.device().wrapping_mul(0x61c8_8647) >> 22) as usize]
}

pub fn on_unmount(of: FileSystem) {
    unmounts(of).fetch_add(1, Relaxed);
}

/// Forgets the hash of a file that is opened for writing, since a write through a mapping may leave
/// its times alone.
#[inline(never)]
pub fn forget(file: File) {
    if file.mode() & constant!(FMODE_WRITER) != 0 {
        KNOWN.update(file.inode().key(), |known| known.digest = None);
    }
}

/// A file as it is now.
struct Subject {
    file: File,
    version: Version,
    /// Whether any change from now on is sure to show, in its version or at an open.
    is_settled: bool,
    known: Known,
}

impl Subject {
    fn of(file: File) -> Option<Self> {
        if !CAN_HASH.load(Acquire) || !sys::hk_can_hash(file) {
            return None;
        }
        let (inode, mut version) = (file.inode(), Version::default());
        let is_settled = sys::hk_file_version(inode, &mut version);
        version[4] = unmounts(inode.file_system()).load(Relaxed);
        let known = KNOWN.update(inode.key(), |known| *known).unwrap_or_default();
        Some(Self { file, version, is_settled, known })
    }

    fn len(&self) -> u64 {
        self.version[0]
    }

    fn remembered(&self) -> Option<Hash> {
        let digest =
            self.known.digest.filter(|_| self.is_settled && self.known.version == self.version);
        digest.map(|digest| Hash { digest: Some(digest), is_fresh: false })
    }

    fn compute(&self, Range { start, end }: Range<u64>) -> Hash {
        let mut digest = Digest::default();
        let result = (end.wrapping_sub(start) <= MAX_FILE_BYTES)
            .then(|| check(sys::hk_hash_file(self.file, start, end, &mut digest)));
        // A security module can refuse the reads with any error, and so keep code from being known.
        if result == Some(Err(EIO)) {
            guard::record_tamper(b"hash_failed");
        }
        Hash { digest: (result == Some(Ok(()))).then_some(digest), is_fresh: true }
    }

    fn remember(&self, whole: Option<Digest>, backoff_ends: u64) {
        let inode = self.file.inode();
        let is_settled = self.is_settled && sys::hk_file_version(inode, &mut Version::default());
        let digest = whole.filter(|_| is_settled);
        KNOWN.set(inode.key(), Known { version: self.version, digest, backoff_ends }, BUCKET_LEN);
    }
}

/// A file's hash. It may sleep.
pub fn of_file(file: File) -> Hash {
    let Some(subject) = Subject::of(file) else { return Hash::default() };
    subject.remembered().unwrap_or_else(|| {
        let hash = subject.compute(0..subject.len());
        subject.remember(hash.digest, subject.known.backoff_ends);
        hash
    })
}

/// Like [`of_file`], but a new hash is not remembered, so the file's next use still records it as
/// fresh.
pub fn of_file_unrecorded(file: File) -> Hash {
    let Some(subject) = Subject::of(file) else { return Hash::default() };
    subject.remembered().unwrap_or_else(|| subject.compute(0..subject.len()))
}

/// Charges the current user for so many bytes that it has not mapped, unless that is over its
/// allowance. A large file that is mostly holes costs next to nothing to make.
fn afford(bytes: u64, now: u64) -> bool {
    const BURST_NANOS: u64 = (256 << 20) * BACKOFF_NANOS_PER_BYTE;
    static FULL_AT: [AtomicU64; 61] = [const { AtomicU64::new(0) }; _];
    let until = &FULL_AT[Task::current().users()[0] as usize % FULL_AT.len()];
    let cost = bytes.saturating_mul(BACKOFF_NANOS_PER_BYTE);
    let charged = |until: u64| {
        Some(until.max(now).saturating_add(cost)).filter(|&end| end - now <= BURST_NANOS)
    };
    until.fetch_update(Relaxed, Relaxed, charged).is_ok()
}

/// Hashes a file of which `mapped` is to be executed. A compiler that runs at run time maps small
/// parts of a large file again and again, so this may hash only that part, and then returns it. It
/// hashes nothing if much of the file has just been hashed, and no change shows. It may sleep.
pub fn of_mapping(file: File, mapped: Range<u64>) -> (Hash, Option<Range<u64>>) {
    let Some(subject) = Subject::of(file) else { return (Hash::default(), None) };
    if let Some(hash) = subject.remembered() {
        return (hash, None);
    }
    let (len, now) = (subject.len(), Linux::uptime());
    let part = mapped.start.min(len)..mapped.end.min(len);
    let part_len = part.end.saturating_sub(part.start);
    let is_past_backoff = now >= subject.known.backoff_ends;
    let is_mostly_mapped = len / 8 <= part_len;
    let is_whole = len <= CHEAP_BYTES
        || (is_mostly_mapped && (is_past_backoff || subject.known.version != subject.version))
        || (is_past_backoff
            && (subject.is_settled || len <= SMALL_LIBRARY_BYTES)
            && afford(len, now));
    let range = if is_whole { 0..len } else { part };
    let range_len = range.end.saturating_sub(range.start);
    if range_len > CHEAP_BYTES && !is_past_backoff && subject.known.version == subject.version {
        return (Hash::default(), None);
    }
    let hash = subject.compute(range.clone());
    if is_whole || range_len > CHEAP_BYTES {
        let backoff = range_len.min(MAX_FILE_BYTES) * BACKOFF_NANOS_PER_BYTE;
        subject.remember(hash.digest.filter(|_| is_whole), Linux::uptime().saturating_add(backoff));
    }
    (hash, (!is_whole).then_some(range))
}

/// # Safety
/// The kernel has `len` bytes at the address.
pub unsafe fn of_bytes(address: u64, len: usize) -> Hash {
    let mut digest = Digest::default();
    // SAFETY: the caller's promise.
    let is_known =
        CAN_HASH.load(Acquire) && unsafe { sys::hk_hash_bytes(address, len, &mut digest) };
    Hash { digest: is_known.then_some(digest), is_fresh: true }
}

//! SHA-256 of files, remembered until they may have changed.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::device::setup;
use crate::guard;
use crate::linux::files::Descriptor;
use crate::linux::layout::{File, Inode, constant};
use crate::linux::sys::{self, Version};
use crate::linux::{EIO, check};
use crate::table::{Key, Table};

const MAX_FILE_BYTES: u64 = 1 << 30;
/// With this many in each of the table's buckets, it holds 16,384 hashes.
const BUCKET_LEN: usize = 16;

pub type Digest = [u8; 32];

#[derive(Clone, Copy, Default)]
pub struct Hash {
    pub digest: Option<Digest>,
    /// It was computed just now.
    pub is_fresh: bool,
}

static CAN_HASH: AtomicBool = AtomicBool::new(false);
static KNOWN: Table<Option<(Version, Digest)>> = Table::new();

pub fn start() {
    CAN_HASH.store(setup().hashes != 0 && sys::hk_start_hashing(), Release);
}

fn key(inode: Inode) -> Key {
    (inode.number(), inode.file_system().device())
}

/// A write through a mapping may leave a file's times alone, so opening it for writing counts.
#[inline(never)]
pub fn on_open(descriptor: u32) {
    if let Some(file) = Descriptor::get(descriptor)
        && file.mode() & constant!(FMODE_WRITER) != 0
    {
        KNOWN.update(key(file.inode()), |known| *known = None);
    }
}

/// It may sleep.
pub fn of_file(file: File) -> Hash {
    hash(file, true)
}

/// A new hash is not remembered, so the file's next use still records it as fresh.
pub fn of_file_unrecorded(file: File) -> Hash {
    hash(file, false)
}

fn hash(file: File, remembers: bool) -> Hash {
    if !CAN_HASH.load(Acquire) || !sys::hk_can_hash(file) {
        return Hash::default();
    }
    let (inode, mut version) = (file.inode(), Version::default());
    // A file is settled if any change from now on is sure to show, in its version or at an open.
    let is_settled = sys::hk_file_version(inode, &mut version);
    if is_settled
        && let Some(Some((known, digest))) = KNOWN.update(key(inode), |known| *known)
        && known == version
    {
        return Hash { digest: Some(digest), is_fresh: false };
    }
    let ([len, ..], mut digest) = (version, Digest::default());
    let result = (len <= MAX_FILE_BYTES).then(|| check(sys::hk_hash_file(file, len, &mut digest)));
    // A security module can refuse the reads with any error, and so keep code from being known.
    if result == Some(Err(EIO)) {
        guard::record_tamper(b"hash_failed");
    }
    let is_known = result == Some(Ok(()));
    if remembers && is_known && is_settled && sys::hk_file_version(inode, &mut Version::default()) {
        let known = Some((version, digest));
        if KNOWN.update(key(inode), |old| *old = known).is_none() {
            KNOWN.insert(key(inode), known, BUCKET_LEN);
        }
    }
    Hash { digest: is_known.then_some(digest), is_fresh: true }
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

//! Which files are logs, what is no log line, and the kernel's own log.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use hk_lane::{gaps, rules_for};
use hk_record::collector::setup::Setup;
use hk_record::collector::setup::rule_flags::{APP_LOG, EXCLUDE_PATH, NOT_APP_LOG};
use hk_record::{GapCause, SystemEvent};

use super::system::{self, By};
use crate::defer::wait_for_room;
use crate::linux::layout::{File, Inode};
use crate::linux::{Linux, is_recording, moves, sys};
use crate::table::Table;
use crate::threads::Job;

const BINARY_ENDINGS: [&[u8]; 9] =
    [b".gz", b".xz", b".zst", b".bz2", b".lz4", b".zip", b".Z", b".journal", b".journal~"];
/// A message has at most 1,024 bytes, and each of its lines gets a prefix.
const MAX_PRINTED_BYTES: usize = 2048;

/// The generation of each file that was opened by a log's name, but lies elsewhere.
static ADOPTED: Table<u32> = Table::new();
static HAS_ADOPTED: AtomicBool = AtomicBool::new(false);
/// The number of the kernel's next message.
static NEXT_MESSAGE: AtomicU64 = AtomicU64::new(0);

pub fn adopt(file: File) {
    let inode = file.inode();
    if !is_adopted(inode) {
        ADOPTED.set(inode.key(), inode.generation(), 16);
        HAS_ADOPTED.store(true, Relaxed);
        moves::note([file.entry().address()]);
    }
}

fn is_adopted(inode: Inode) -> bool {
    HAS_ADOPTED.load(Relaxed)
        && ADOPTED.update(inode.key(), |known| *known) == Some(inode.generation())
}

/// A file's rules. It is a log, or has its text left out, by either of its paths. It is excluded
/// only by both.
pub fn rules_of(setup: &Setup, inode: Inode, file: &hk_record::File<'_>) -> u16 {
    let own = rules_for(setup, file.path);
    let other = if file.origin.is_empty() { own } else { rules_for(setup, file.origin) };
    let rules = (own | other) & !EXCLUDE_PATH | own & other;
    let is_log = (rules & APP_LOG != 0 || (inode.is_regular() && is_adopted(inode)))
        && rules & NOT_APP_LOG == 0
        && !BINARY_ENDINGS.iter().any(|ending| file.path.ends_with(ending));
    if is_log { rules | APP_LOG } else { rules & !APP_LOG }
}

/// Whether the text is binary. Random bytes have one control character in nine, and a stray zero
/// does not hide the lines around it.
pub fn is_binary(text: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(**byte, 0..=6 | 14..=26 | 28..=31);
    sys::until_zero(text).len() < text.len()
        && text.iter().filter(is_control).count() > 1 + text.len() / 16
}

/// Skips what the kernel has printed so far.
pub fn start() {
    let mut reader = [0; 2];
    sys::kmsg_dump_rewind(&mut reader);
    NEXT_MESSAGE.store(reader[1], Release);
}

/// Records the rest. What the kernel prints on its way down would come after the last drain.
pub fn stop() {
    record_kernel_log(false);
    NEXT_MESSAGE.store(i64::MAX as u64, Release);
}

#[unsafe(no_mangle)]
extern "C" fn hk_on_print(_: *mut c_void) {
    if is_recording() {
        Job::KernelLog.schedule(0);
    }
}

/// Records what the kernel has printed since the last time.
#[inline(never)]
pub fn record_kernel_log(may_sleep: bool) {
    let mut buffer = MaybeUninit::<[u8; MAX_PRINTED_BYTES]>::uninit();
    loop {
        if may_sleep {
            wait_for_room();
        }
        let (next, start) = (NEXT_MESSAGE.load(Acquire), buffer.as_mut_ptr().cast());
        let (mut reader, mut len) = ([next, 0], 0);
        // SAFETY: the size is the buffer's, and `len` is how much of that was written.
        let text = unsafe {
            if !sys::kmsg_dump_get_line(&mut reader, true, start, MAX_PRINTED_BYTES, &mut len) {
                return;
            }
            core::slice::from_raw_parts(start, len)
        };
        // A shutdown reads beside the job.
        if NEXT_MESSAGE.compare_exchange(next, reader[0], AcqRel, Relaxed).is_ok() {
            // The kernel overwrites its oldest messages, and root can clear them.
            gaps::count::<Linux>(GapCause::ProbeSkipped, reader[0].saturating_sub(next + 1));
            system::record(SystemEvent::KernelLog, 0, text, By::Nobody);
        }
    }
}

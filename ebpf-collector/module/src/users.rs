//! The names in the host's `/etc/passwd`, kept current so that a record has the name of its time.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use hk_record::collector::parsing::{Format, User};
use zerocopy::FromBytes;

use crate::agent;
use crate::linux::cell::Shared;
use crate::linux::files::OwnedFile;
use crate::linux::heap::Published;
use crate::linux::moves;
use crate::linux::sys::{self, Version};
use crate::threads::Job;

static USERS: Published = Published::new();
static IS_TOUCHED: AtomicBool = AtomicBool::new(false);
/// Whether the agent did not answer last time. No exec then waits for the next try.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// Interrupts stay masked for as long as the result is used.
pub unsafe fn name<'a>(uid: u32) -> &'a [u8] {
    // SAFETY: the caller's promise.
    find(unsafe { USERS.get() }, uid)
}

/// The name in a list of [`User`]s, or nothing.
pub fn find(users: &[u8], uid: u32) -> &[u8] {
    let users = <[User]>::ref_from_bytes(users).unwrap_or_default();
    let user =
        users.binary_search_by_key(&uid, |user| user.uid).ok().and_then(|index| users.get(index));
    user.map_or(&[], |user| sys::until_zero(&user.name))
}

pub fn reload() {
    static LOADED: Shared<Version> = Shared::new([0; _]);
    let mut version = LOADED.with(|loaded| *loaded);
    // SAFETY: the function returns a reference.
    let Some(file) = (unsafe { OwnedFile::adopt(sys::hk_open_passwd(&mut version)) }) else {
        return;
    };
    let users = agent::parse(Format::Passwd, *file);
    let has_failed = users.is_none();
    if !has_failed {
        LOADED.with(|loaded| *loaded = version);
    }
    // The old names may be wrong by now, so without an answer there are none.
    if !(HAS_FAILED.swap(has_failed, Relaxed) && has_failed) {
        USERS.replace(users);
        moves::note([moves::EVERYTHING]);
    }
}

/// Notes that the file may be changing.
pub fn note_touched() {
    IS_TOUCHED.store(true, Relaxed);
}

/// Reads the file again if it may have changed. Each exec calls this, so that a new account has its
/// name from its first program on. It sleeps.
pub fn refresh() {
    if IS_TOUCHED.load(Relaxed) && IS_TOUCHED.swap(false, Relaxed) && !HAS_FAILED.load(Relaxed) {
        Job::ReloadUsers.schedule(0);
        Job::ReloadUsers.finish();
    }
}

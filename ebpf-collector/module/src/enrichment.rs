//! What only user space knows of a thread: its container, and a name that a directory service has
//! for its user. The agent finds them out, and the thread waits for that before it runs on.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_lane::{Kernel, Role, Task as _};
use hk_record::UNSET;
use hk_record::collector::parsing::{
    Container, Format, MAX_CONTAINER_USERS, MAX_USER_NAME_BYTES, User,
};
use zerocopy::FromBytes;

use crate::defer::{Work, defer};
use crate::linux::heap::Bytes;
use crate::linux::layout::Task;
use crate::linux::mounts::{Host, MountNamespace};
use crate::linux::{Linux, moves, sys};
use crate::table::{Key, Table};
use crate::threads::{self, Queue, Sleep};
use crate::{Masked, agent, users};

const BUCKET_LEN: usize = 8;
/// A directory service is asked about a user again after so long.
const NAME_NANOS: u64 = 600_000_000_000;
/// The limit on each user's questions: one in this time, after a burst of 64.
const PAUSE_NANOS: u64 = 20_000_000;
const BURST_NANOS: u64 = 64 * PAUSE_NANOS;

pub type Name = [u8; MAX_USER_NAME_BYTES];

/// A root folder in a mount namespace other than the host's.
#[derive(Clone, Copy)]
struct Place {
    namespace: MountNamespace,
    key: Key,
}

struct Known {
    /// The namespace's serial, since a later one may have the same key.
    serial: u64,
    /// Whether its `/etc/passwd` may have changed.
    is_touched: bool,
    answer: Option<Bytes>,
}

static PLACES: Table<Known> = Table::new();
/// By user id: the name, which may be empty, and the uptime until which it holds.
static DIRECTORY: Table<(Name, u64)> = Table::new();

impl Place {
    /// The thread is the current one, or is locked.
    fn of(task: Task) -> Option<Self> {
        let _masked = Masked::begin();
        let namespace = Host::get().other_namespace_of(task)?;
        let root = task.folders()?.folder(true).entry.address();
        Some(Self { namespace, key: (namespace.inode().into(), (root / 64) as u32) })
    }

    fn with_known<R>(self, act: impl FnOnce(&mut Known) -> R) -> Option<R> {
        let serial = self.namespace.serial();
        PLACES.update(self.key, |known| (known.serial == serial).then(|| act(known)))?
    }
}

/// Has the thread find out on its way back to user space.
fn ask_soon(task: Task) {
    if task == Task::current() && task.role() == Role::Ordinary && !task.is_ending() {
        _ = defer(Work::Surroundings);
    }
}

/// Returns the thread's `container` field.
pub fn container(task: Task, uid: u32, buffer: &mut [u8]) -> &[u8] {
    let Some(place) = Place::of(task) else { return &[] };
    let describe = |known: &mut Known| {
        let (container, accounts) =
            Container::ref_from_prefix(known.answer.as_ref()?.as_ref()).ok()?;
        let facts = sys::first(&container.facts, container.facts_len as usize);
        Some(match container.has_accounts {
            0 => sys::append(buffer, 0, &[facts]),
            _ => sys::append(buffer, 0, &[facts, b"user=", users::find(accounts, uid), b"\0"]),
        })
    };
    let len = place.with_known(describe).unwrap_or_else(|| {
        ask_soon(task);
        None
    });
    sys::first(buffer, len.unwrap_or(0))
}

/// The host's name for a user.
///
/// # Safety
/// Interrupts stay masked for as long as the result is used.
pub unsafe fn user_name(task: Task, uid: u32, buffer: &mut Name) -> &[u8] {
    // SAFETY: the caller's promise.
    if let name @ [_, ..] = unsafe { users::name(uid) } {
        return name;
    }
    // An old name is renewed at an exec, so that no running service waits for that.
    *buffer = DIRECTORY.update((uid.into(), 0), |(name, _)| *name).unwrap_or_else(|| {
        ask_soon(task);
        [0; _]
    });
    sys::until_zero(buffer)
}

/// A file of this name is being written, made or renamed.
pub fn note_change_to(name: &[u8]) {
    if name.ends_with(b"passwd") {
        users::note_touched();
        Place::of(Task::current())
            .and_then(|place| place.with_known(|known| known.is_touched = true));
    }
}

/// Asks the agent, within the user's rate limit: an answer costs far more than a `chroot` or a
/// `setuid`.
fn ask(format: Format, subject: u32) -> Option<Bytes> {
    static NEXT_TURNS: [AtomicU64; 61] = [const { AtomicU64::new(0) }; _];
    let (now, [uid, _]) = (Linux::uptime(), Task::current().users());
    let next = &NEXT_TURNS[uid as usize % NEXT_TURNS.len()];
    next.fetch_max(now.saturating_sub(BURST_NANOS), Relaxed);
    if let millis @ 1.. = next.fetch_add(PAUSE_NANOS, Relaxed).saturating_sub(now) / 1_000_000 {
        threads::wait(Queue::Questions, Sleep::Killable, Some(millis as u32), || false);
    }
    agent::ask_about(format, subject)
}

/// `is_exec` says that a container's accounts are to be read again if they may have changed.
fn learn_container(task: Task, is_exec: bool) {
    let Some(place) = Place::of(task) else { return };
    let is_due = |known: &mut Known| is_exec && core::mem::take(&mut known.is_touched);
    if place.with_known(is_due) == Some(false) {
        return;
    }
    let most = size_of::<Container>() + MAX_CONTAINER_USERS * size_of::<User>();
    let answer = ask(Format::Container, task.id());
    let answer = answer.filter(|answer| (1..=most).contains(&answer.as_ref().len()));
    // Without an answer there is none next time either, so that a thread waits only once.
    let known = Known { serial: place.namespace.serial(), is_touched: false, answer };
    PLACES.set(place.key, known, BUCKET_LEN);
    moves::note([place.namespace.address()]);
}

fn learn_name(uid: u32) {
    let (key, now) = ((uid.into(), 0), Linux::uptime());
    let masked = Masked::begin();
    // SAFETY: the name is not kept.
    let is_local = uid == UNSET || !unsafe { users::name(uid) }.is_empty();
    drop(masked);
    let (old, until) = DIRECTORY.update(key, |known| *known).unwrap_or_default();
    if is_local || until > now {
        return;
    }
    // The program that the agent runs to ask may itself be this user's.
    DIRECTORY.set(key, (old, now + NAME_NANOS), BUCKET_LEN);
    let answer = ask(Format::Directory, uid);
    let user = answer.as_ref().and_then(|answer| User::read_from_bytes(answer.as_ref()).ok());
    DIRECTORY.update(key, |(name, _)| *name = user.map_or([0; _], |user| user.name));
    moves::note([moves::user(uid)]);
}

/// Finds out what is not known of the current thread. It sleeps.
pub fn learn(is_exec: bool) {
    let task = Task::current();
    if !task.is_ending() {
        learn_container(task, is_exec);
        // A new account in the host's file comes before the directory service.
        users::refresh();
        [task.users()[0], task.login_user()].into_iter().for_each(learn_name);
    }
}

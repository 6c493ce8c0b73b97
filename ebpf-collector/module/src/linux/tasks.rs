//! Threads, and what a lane needs to describe them.

use core::arch::asm;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, fence};

use hk_lane::{Account, Buffer, Role};
use hk_record::{Thread, UNSET, file_flags};

use super::files::{OwnedFile, pair};
use super::layout::{File, Memory, Registers, Task, constant};
use super::mounts::{Host, MountNamespace};
use super::moves::{self, Since};
use super::paths::host_path;
use super::sys;
use crate::{Masked, agent, enrichment};

/// The routes follow the first address within this time.
const SETTLE_NANOS: u64 = 30_000_000_000;
/// Nobody waits for a host that has no address by then.
const LONGEST_BOOT_NANOS: u64 = 600_000_000_000;

/// The uptime at which the host got its first address.
static ADDRESSED: AtomicU64 = AtomicU64::new(LONGEST_BOOT_NANOS);

#[unsafe(no_mangle)]
extern "C" fn hk_on_host_address() {
    ADDRESSED.fetch_min(sys::ktime_get_mono_fast_ns(), Relaxed);
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        let task: u64;
        // SAFETY: the kernel keeps the current thread in this register, and that thread is alive.
        unsafe {
            asm!("mrs {}, sp_el0", out(reg) task, options(pure, nomem, nostack, preserves_flags));
            Self::at(task).unwrap_unchecked()
        }
    }

    /// The registers of its user space.
    #[inline(always)]
    pub fn registers(self) -> Registers {
        let address = self.stack() + u64::from(constant!(REGISTERS_IN_STACK));
        // SAFETY: they are at the top of its stack.
        unsafe { Registers::at(address).unwrap_unchecked() }
    }

    pub fn is_kernel_thread(self) -> bool {
        self.flags() & constant!(PF_KTHREAD) != 0
    }

    pub fn is_ending(self) -> bool {
        self.flags() & constant!(PF_EXITING) != 0
    }

    pub fn is_init(self) -> bool {
        self.group_id() == 1
    }

    /// Its executable. This may sleep.
    pub fn open_program(self) -> Option<OwnedFile> {
        // SAFETY: the function returns a reference.
        unsafe { OwnedFile::adopt(sys::hk_program_of(self, true)) }
    }

    /// Its executable's path and flags. The thread is the current one, or is locked.
    fn program_path(self, buffer: &mut Buffer) -> (&[u8], u8) {
        // SAFETY: the function returns a reference.
        let file = unsafe { OwnedFile::adopt(sys::hk_program_of(self, false)) };
        file.map_or((&[], 0), |file| host_path(file.path(), buffer))
    }

    /// The real, saved, effective and file system ids, each user before its group.
    fn ids(self) -> [u32; 8] {
        // SAFETY: `layout.c` checks that they lie in a row.
        unsafe { self.credentials().ids().cast::<[u32; 8]>().read() }
    }

    fn terminal_name(self, buffer: &mut [u8; 64]) -> &[u8] {
        let Some(terminal) = self.memory().and(self.process().terminal()) else { return &[] };
        // SAFETY: a terminal that is freed meanwhile stays mapped, and then the copy is dropped.
        *buffer = unsafe { terminal.name().read_volatile() };
        fence(Acquire);
        if self.process().terminal() == Some(terminal) { sys::until_zero(buffer) } else { &[] }
    }
}

/// A word that changes with the executable, and when that is unlinked.
#[inline(always)]
fn program_word(memory: Option<Memory>) -> u64 {
    // A file that is replaced meanwhile stays a file, but may be blank.
    let entry = memory.and_then(Memory::program).and_then(File::entry_if_any);
    entry.map_or(0, |entry| entry.address() | u64::from(entry.is_unhashed()))
}

impl hk_lane::Task for Task {
    #[inline(always)]
    fn tid(self) -> u32 {
        self.id()
    }

    fn pid(self) -> u32 {
        self.group_id()
    }

    #[inline(always)]
    fn migrations(self) -> u64 {
        self.moves()
    }

    #[inline(always)]
    fn identity_part(self, index: usize) -> [u64; 4] {
        match index {
            0 => [
                self.start_time(),
                pair(self.parent().group_id(), moves::revision()),
                pair(self.session(), self.login_user()),
                self.credentials().capabilities(),
            ],
            // SAFETY: they are inside the credentials, which are alive.
            1 => unsafe { self.credentials().ids().read() },
            2 => {
                // SAFETY: the name is inside the thread.
                let [name, rest] = unsafe { self.name().read_unaligned() };
                [name, rest, self.exec_count(), program_word(self.memory())]
            }
            _ => [
                self.folders().map_or(0, |folders| folders.working_entry()),
                self.process().terminal().map_or(0, |terminal| terminal.address()),
                self.cgroups().address(),
                self.namespaces().map_or(0, |all| all.address()),
            ],
        }
    }

    fn is_unmoved_since(self, revision: u32) -> bool {
        let (since, Some(folders)) = (Since::new(revision), self.folders()) else { return false };
        let namespace = MountNamespace::of(self).map_or(0, MountNamespace::address);
        let [uid, login_user] = [self.ids()[0], self.login_user()].map(moves::user);
        // SAFETY: the function returns a reference.
        let program = unsafe { OwnedFile::adopt(sys::hk_program_of(self, false)) };
        ![namespace, folders.address(), uid, login_user].into_iter().any(|it| since.has_moved(it))
            && program.is_none_or(|file| file.path().is_unmoved(since))
            && [false, true].into_iter().all(|is_root| folders.folder(is_root).is_unmoved(since))
    }

    fn is_exiting(self) -> bool {
        self.memory().is_none()
    }

    fn role(self) -> Role {
        match () {
            () if agent::is_agent(self) || self.is_kernel_thread() => Role::Unrecorded,
            () if self.is_init() => Role::Init,
            () => Role::Ordinary,
        }
    }

    fn account(self) -> Account {
        let mut container = 0;
        let uid = sys::hk_account(self, &mut container);
        if container == 0 { Account::user(uid) } else { Account::container(container) }
    }

    fn note_loss(self) -> bool {
        self.registers().note_loss()
    }

    fn users(self) -> [u32; 2] {
        let [uid, _, _, _, euid, ..] = self.ids();
        [uid, euid]
    }

    fn program(self, buffer: &mut Buffer) -> &[u8] {
        self.program_path(buffer).0
    }

    fn describe(self, [exe, cwd, root, rest]: &mut [Buffer; 4]) -> Thread<'_> {
        let [uid, gid, suid, sgid, euid, egid, fsuid, fsgid] = self.ids();
        let folder = |is_root, buffer| match self.folders() {
            Some(folders) => host_path(folders.folder(is_root), buffer).0,
            None => &[],
        };
        let (cgroup, rest) = rest.split_at_mut(2048);
        let (container, rest) = rest.split_at_mut(1024);
        let [tty, comm, names, ..] = rest.as_chunks_mut().0 else { return Thread::default() };
        let [user, login_user] = names.as_chunks_mut().0 else { return Thread::default() };
        let container = enrichment::container(self, uid, container);
        // SAFETY: the name is inside the thread, and the buffer is longer.
        unsafe {
            comm.as_mut_ptr().cast::<[u64; 2]>().write_unaligned(self.name().read_unaligned())
        };
        let ((exe, exe_flags), auid) = (self.program_path(exe), self.login_user());
        // SAFETY: a description is written before the lane is let go and interrupts are unmasked.
        let name_of = |uid, buffer| unsafe { enrichment::user_name(self, uid, buffer) };
        Thread {
            tid: self.id(),
            pid: self.group_id(),
            ppid: self.parent().group_id(),
            started: self.leader().start_time(),
            uid,
            gid,
            suid,
            sgid,
            euid,
            egid,
            fsuid,
            fsgid,
            auid,
            session: self.session(),
            capabilities: self.credentials().capabilities(),
            pid_namespace: sys::hk_pid_namespace(self),
            mount_namespace: Host::get().other_namespace_of(self).map_or(0, MountNamespace::inode),
            exe_flags: exe_flags | if container.is_empty() { 0 } else { file_flags::MORE },
            comm: sys::until_zero(sys::first(comm, size_of::<[u64; 2]>())),
            tty: self.terminal_name(tty),
            user: name_of(uid, user),
            login_user: if auid == UNSET { &[] } else { name_of(auid, login_user) },
            cgroup: self.cgroups().paths(cgroup),
            exe,
            cwd: folder(false, cwd),
            root: folder(true, root),
            container,
        }
    }

    /// Only an administrator can free a full disk, so a host that boots full has to get as far as
    /// its network. This holds for the services that started before the host had an address.
    fn is_bringing_up_network(self) -> bool {
        let addressed = ADDRESSED.load(Relaxed);
        if sys::ktime_get_mono_fast_ns() > addressed + SETTLE_NANOS {
            return false;
        }
        let _masked = Masked::begin();
        let mut service = self;
        while service.pid_entry() != 0 && service.parent().group_id() > 1 {
            service = service.parent();
        }
        service.start_time() < addressed
    }
}

/// A reference to a process's first thread.
pub struct OwnedTask(Task);

/// The processes from this id on. It may sleep between them.
pub fn processes(mut pid: u32) -> impl Iterator<Item = OwnedTask> {
    core::iter::from_fn(move || {
        let task = sys::hk_next_process(&mut pid)?;
        pid += 1;
        Some(OwnedTask(task))
    })
}

impl Deref for OwnedTask {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.0
    }
}

impl Drop for OwnedTask {
    fn drop(&mut self) {
        // SAFETY: this holds a reference.
        unsafe { sys::hk_put_task(self.0) };
    }
}

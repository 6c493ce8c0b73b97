//! Threads, and what a lane needs to describe them.

use core::arch::asm;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use hk_lane::{Account, Buffer, Identity, Role};
use hk_record::{Thread, UNSET};

use super::files::{OwnedFile, pair};
use super::layout::{Cgroup, File, Memory, Registers, Task, constant};
use super::paths::{self, host_path};
use super::sys;
use crate::{Masked, agent, users};

const MAX_CGROUP_BYTES: usize = 1024;
/// The routes follow the first address within this time.
const SETTLE_NANOS: u64 = 30_000_000_000;
/// Nobody waits for a host that has no address by then.
const LONGEST_BOOT_NANOS: u64 = 600_000_000_000;

/// It grows when any description may be stale.
static CHANGES: AtomicU32 = AtomicU32::new(0);
/// The uptime at which the host got its first address.
static ADDRESSED: AtomicU64 = AtomicU64::new(LONGEST_BOOT_NANOS);

/// The names of users, or the mounts, have changed.
pub fn forget_descriptions() {
    CHANGES.fetch_add(1, Relaxed);
}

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

    /// In the unified hierarchy, where no cgroup is ever renamed. A long path loses its end.
    fn cgroup_path(self, buffer: &mut [u8; MAX_CGROUP_BYTES]) -> &[u8] {
        let cgroup = self.cgroups().unified();
        let ancestors =
            (cgroup.address() + u64::from(constant!(CGROUP_ANCESTORS))) as *const Cgroup;
        let mut len = 0;
        for level in 1..=(cgroup.level() as usize).min(MAX_CGROUP_BYTES) {
            // SAFETY: a cgroup lists its ancestors and itself by level, and keeps them alive.
            let name =
                unsafe { sys::string(ancestors.add(level).read().node().name(), MAX_CGROUP_BYTES) };
            for part in [b"/", name] {
                let rest = buffer.get_mut(len..).unwrap_or_default();
                len += rest.len().min(part.len());
                rest.iter_mut().zip(part).for_each(|(to, &byte)| *to = byte);
            }
        }
        if len == 0 { b"/" } else { sys::first(buffer, len) }
    }
}

/// It changes with the executable, and when that is unlinked.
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
    fn identity(self) -> Identity {
        let program = program_word(self.memory());
        let working = self.folders().map_or(0, |folders| folders.working_entry());
        let credentials = self.credentials();
        // SAFETY: both are inside their structures, which are alive.
        let (ids, name) = unsafe { (credentials.ids().read(), self.name().read_unaligned()) };
        [
            self.id().into(),
            self.start_time(),
            pair(self.parent().group_id(), CHANGES.load(Relaxed)),
            ids[0],
            ids[1],
            ids[2],
            ids[3],
            credentials.capabilities(),
            pair(self.session(), self.login_user()),
            name[0],
            name[1],
            self.exec_count(),
            program,
            working,
            self.process().terminal().map_or(0, |terminal| terminal.address()),
            self.cgroups().address(),
            self.namespaces().map_or(0, |all| all.address()),
        ]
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
        let [cgroup, short, ..] = rest.as_chunks_mut().0 else { return Thread::default() };
        let [tty, comm, ..] = short.as_chunks_mut().0 else { return Thread::default() };
        // SAFETY: the name is inside the thread, and the buffer is longer.
        unsafe {
            comm.as_mut_ptr().cast::<[u64; 2]>().write_unaligned(self.name().read_unaligned())
        };
        let ((exe, exe_flags), auid) = (self.program_path(exe), self.login_user());
        // SAFETY: a description is written before the lane is let go and interrupts are unmasked.
        let name_of = |uid| unsafe { users::name(uid) };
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
            mount_namespace: paths::mount_namespace(self),
            exe_flags,
            comm: sys::until_zero(sys::first(comm, size_of::<[u64; 2]>())),
            tty: self.terminal_name(tty),
            user: name_of(uid),
            login_user: if auid == UNSET { &[] } else { name_of(auid) },
            cgroup: self.cgroup_path(cgroup),
            exe,
            cwd: folder(false, cwd),
            root: folder(true, root),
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

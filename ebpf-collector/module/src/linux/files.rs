//! Open files, and what a lane needs to describe them.

use core::arch::asm;
use core::ops::Deref;
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::fence;

use hk_lane::{Buffer, FileKey, Object};
use hk_record::collector::setup::Setup;
use hk_record::{Body, Slot};

use super::layout::{File, Inode, Path, Task};
use super::moves::{self, Since};
use super::paths::{self, Names};
use super::sockets::Endpoint;
use super::sys;
use crate::hooks::logs;
use crate::table::Key;
use crate::{Appender, Masked};

const S_IFMT: u16 = 0o170_000;
const S_IFREG: u16 = 0o100_000;
const S_IFSOCK: u16 = 0o140_000;

#[inline(always)]
pub fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// A reference to an open file.
pub struct OwnedFile(File);

impl OwnedFile {
    pub fn new(file: File) -> Self {
        sys::hk_get_file(file);
        Self(file)
    }

    /// # Safety
    /// The caller has a reference to the file, and gives it up.
    pub unsafe fn adopt(file: Option<File>) -> Option<Self> {
        file.map(Self)
    }

    pub fn of_descriptor(descriptor: u32) -> Option<Self> {
        sys::fget_raw(descriptor).map(Self)
    }

    pub fn leak(self) -> File {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Deref for OwnedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for OwnedFile {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this holds a reference.
        unsafe { sys::fput(self.0) };
    }
}

/// The file behind a descriptor of the current thread, for as long as its call lasts.
pub struct Descriptor {
    file: File,
    /// There is none if no other thread can close the file.
    _reference: Option<OwnedFile>,
}

impl Descriptor {
    #[inline(always)]
    pub fn get(descriptor: u32) -> Option<Self> {
        if Task::current().files()?.users() == 1 {
            // The last other thread may have only just closed the file, and then left.
            fence(Acquire);
            return Some(Self { file: peek(descriptor)?, _reference: None });
        }
        let reference = OwnedFile::of_descriptor(descriptor)?;
        Some(Self { file: *reference, _reference: Some(reference) })
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

/// If the table is shared, interrupts must be masked, and the file may be closed or reused.
#[inline(always)]
fn peek(descriptor: u32) -> Option<File> {
    let table = Task::current().files()?.table();
    let len = table.len();
    if descriptor >= len {
        return None;
    }
    let index: usize;
    // SAFETY: the index is inside the table. It is zero if the CPU has only guessed so.
    unsafe {
        asm!(
            "cmp {descriptor:w}, {len:w}",
            "csel {index:w}, {descriptor:w}, wzr, lo",
            "hint #20",
            descriptor = in(reg) descriptor,
            len = in(reg) len,
            index = lateout(reg) index,
            options(pure, nomem, nostack),
        );
        table.files().add(index).read_volatile()
    }
}

/// A hint that takes no reference, which spares most writes one.
#[inline(always)]
pub fn may_be_regular_file(descriptor: u32) -> bool {
    let _masked = Masked::begin();
    peek(descriptor).and_then(File::inode_if_any).is_some_and(Inode::is_regular)
}

impl File {
    #[inline(always)]
    pub fn path(self) -> Path {
        Path { mount: self.mount(), entry: self.entry() }
    }
}

impl Inode {
    #[inline(always)]
    pub fn is_regular(self) -> bool {
        self.mode() & S_IFMT == S_IFREG
    }

    #[inline(always)]
    pub fn is_socket(self) -> bool {
        self.mode() & S_IFMT == S_IFSOCK
    }

    pub fn key(self) -> Key {
        (self.number(), self.file_system().device())
    }
}

/// The slot of an open file or socket.
#[inline(always)]
pub fn slot_of(appender: &mut Appender, file: File) -> Option<Slot> {
    match file.socket() {
        Some(socket) => appender.slot_of(Endpoint { socket, sock: socket.sock()? }),
        None => appender.slot_of(file.path()),
    }
}

/// The slot of a descriptor's file, if the lane knows it and it can be read without a reference.
#[inline(always)]
pub fn known_slot_of(appender: &mut Appender, descriptor: u32) -> Option<Slot> {
    let is_shared = Task::current().files()?.users() != 1;
    // The last other thread may have only just closed the file, and then left.
    fence(Acquire);
    let file = peek(descriptor)?;
    let Some(socket) = file.socket() else {
        return if is_shared { None } else { appender.known_slot(file.path()) };
    };
    if is_shared && !socket.outlives_its_close() {
        return None;
    }
    // Another thread may close the file meanwhile, and its memory then becomes another file. That
    // cannot pass for a socket which the lane knows, because no socket gets a second file.
    appender.known_slot(Endpoint { socket, sock: socket.sock()? })
}

impl Object for Path {
    #[inline(always)]
    fn key(self) -> Option<(Slot, FileKey)> {
        let (entry, inode) = (self.entry, self.entry.inode()?);
        let slot = entry.address().wrapping_mul(0x61c8_8646_80b5_83eb) >> 56;
        let key = [
            entry.address() | u64::from(entry.is_unhashed()),
            self.mount.address(),
            entry.name_hash_and_len(),
            inode.number(),
            pair(inode.gid(), inode.uid()),
            pair(inode.generation(), inode.mode().into()),
            moves::revision().into(),
        ];
        Some((slot as Slot, key))
    }

    fn describe(self, slot: Slot, buffer: &mut Buffer) -> Option<Body<'_>> {
        let inode = self.entry.inode()?;
        let Names { path, flags, origin } = paths::names(self, true, buffer);
        Some(Body::File(hk_record::File {
            slot,
            flags,
            mode: inode.mode(),
            uid: inode.uid(),
            gid: inode.gid(),
            device: inode.file_system().device(),
            inode: inode.number(),
            path,
            origin,
        }))
    }

    fn is_unmoved_since(self, revision: u64) -> bool {
        let since = Since::new(revision as u32);
        self.is_unmoved(since) && self.is_origin_unmoved(since)
    }

    fn rules(self, setup: &Setup, file: &hk_record::File<'_>) -> u16 {
        self.entry.inode().map_or(0, |inode| logs::rules_of(setup, inode, file))
    }
}

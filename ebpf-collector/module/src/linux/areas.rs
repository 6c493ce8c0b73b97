//! The mappings of an address space.

use core::mem::MaybeUninit;

use super::files::OwnedFile;
use super::layout::{File, Inode, Memory, Path};
use super::sys;
use crate::Masked;

/// `struct hk_area`, which holds its file.
#[repr(C)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    /// In its file.
    pub offset: u64,
    /// On an overlay, this is the file below.
    file: Option<File>,
    path: *const Path,
    pub is_code: bool,
    pub is_vdso: bool,
}

impl Area {
    /// The first that ends after the address. It sleeps, and the space's process must be alive.
    pub fn after(space: Memory, address: u64) -> Option<Self> {
        let mut area = MaybeUninit::<Self>::uninit();
        // SAFETY: the function fills it in if it finds one.
        unsafe {
            sys::hk_find_area(space, address, area.as_mut_ptr().cast()).then(|| area.assume_init())
        }
    }

    pub fn at(space: Memory, address: u64) -> Option<Self> {
        Self::after(space, address).filter(|area| area.contains(address))
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The file as the process opened it. The path lasts as long as the area.
    pub fn path(&self) -> Option<Path> {
        // SAFETY: it is null, or a part of the file.
        unsafe { self.path.as_ref().copied() }
    }

    pub fn inode(&self) -> Option<Inode> {
        self.file.map(File::inode)
    }

    pub fn is_program_of(&self, space: Memory) -> bool {
        let _masked = Masked::begin();
        self.path()
            .is_some_and(|path| space.program().and_then(File::entry_if_any) == Some(path.entry))
    }

    /// Its file, if an overlay has copied that up and now reads the copy in its place.
    pub fn superseded_file(&self) -> Option<File> {
        self.file.filter(|&file| sys::hk_is_superseded(file))
    }

    /// The file that is mapped, in a form that can be given to a process. It sleeps.
    pub fn open(&self) -> Option<OwnedFile> {
        // SAFETY: the function gives a reference.
        unsafe { OwnedFile::adopt(sys::hk_open_mapped(self.file?)) }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        // SAFETY: `hk_find_area` gave a reference.
        drop(unsafe { OwnedFile::adopt(self.file) });
    }
}

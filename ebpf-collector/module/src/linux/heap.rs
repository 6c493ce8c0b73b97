//! Memory from the kernel. An allocation may fail, and then nothing panics.

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{ENOMEM, Result, check, sys};

/// Bytes behind their length. They are aligned for a `u64`. Making or dropping them may sleep.
pub struct Bytes(NonNull<usize>);

impl Bytes {
    pub fn zeroed(len: usize) -> Option<Self> {
        let memory = sys::hk_allocate(len.checked_add(size_of::<usize>())?, true);
        let header = NonNull::new(memory.cast::<usize>())?;
        // SAFETY: the memory is new, and has room for the length.
        unsafe { header.write(len) };
        Some(Self(header))
    }

    pub fn from_user(address: u64, len: usize) -> Result<Self> {
        let mut bytes = Self::zeroed(len).ok_or(ENOMEM)?;
        // SAFETY: the length is the buffer's.
        check(unsafe { sys::hk_copy_from_user(bytes.as_mut().as_mut_ptr(), address, len) })?;
        Ok(bytes)
    }

    pub fn as_ref(&self) -> &[u8] {
        // SAFETY: `self` owns them.
        unsafe { &*contents(self.0) }
    }

    pub fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: `self` owns them, and is borrowed exclusively.
        unsafe { &mut *contents(self.0) }
    }
}

/// # Safety
/// The header is that of a living [`Bytes`].
unsafe fn contents(header: NonNull<usize>) -> *mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { core::ptr::slice_from_raw_parts_mut(header.add(1).cast().as_ptr(), header.read()) }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: the memory came from `hk_allocate`.
        unsafe { sys::kvfree(self.0.as_ptr().cast()) };
    }
}

/// Bytes that readers use without a lock, and that RCU keeps for them when they are replaced.
pub struct Published(AtomicPtr<usize>);

impl Published {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// # Safety
    /// Interrupts stay masked for as long as the result is used.
    pub unsafe fn get<'a>(&self) -> &'a [u8] {
        // SAFETY: `replace` frees nothing until the caller has unmasked.
        NonNull::new(self.0.load(Acquire)).map_or(&[], |header| unsafe { &*contents(header) })
    }

    /// Replaces the bytes. It sleeps.
    pub fn replace(&self, new: Option<Bytes>) {
        let new = new.map_or(null_mut(), |bytes| core::mem::ManuallyDrop::new(bytes).0.as_ptr());
        if let Some(old) = NonNull::new(self.0.swap(new, AcqRel)) {
            sys::synchronize_rcu();
            drop(Bytes(old));
        }
    }
}

/// Copies a value from user memory. It may sleep.
pub fn read_from_user<T: FromBytes + IntoBytes>(address: u64) -> Result<T> {
    let mut value = T::new_zeroed();
    // SAFETY: the length is the value's, and any bytes are valid for it.
    check(unsafe {
        sys::hk_copy_from_user(value.as_mut_bytes().as_mut_ptr(), address, size_of::<T>())
    })?;
    Ok(value)
}

/// Copies a value to user memory. It may sleep.
pub fn write_to_user<T: IntoBytes + Immutable>(address: u64, value: &T) -> Result<()> {
    // SAFETY: the length is the value's.
    check(unsafe { sys::hk_copy_to_user(address, value.as_bytes().as_ptr(), size_of::<T>()) })
}

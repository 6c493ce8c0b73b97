//! What the agent reads and parses for the module, so that the kernel never has to.

use hk_abi::coded;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAX_PASSWD_BYTES: u64 = 1 << 20;
pub const MAX_USER_NAME_BYTES: usize = 32;
/// The module refuses a longer answer.
pub const MAX_ANSWER_BYTES: usize = 16 << 20;

coded! {
    pub enum Format: u32 {
        /// The answer is a list of [`User`]s, by rising id.
        Passwd = 1 => "passwd",
        /// The answer is a list of [`Site`]s, or nothing for a program that cannot be traced.
        Elf = 2 => "elf",
        /// The subject is a thread. The answer is a [`Container`] and then its [`User`]s by rising
        /// id, or nothing if the thread has the host's accounts and no runtime.
        Container = 3 => "container",
        /// The subject is a user id. The answer is the [`User`] that the host's directory service
        /// has, or nothing.
        Directory = 4 => "directory",
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Question {
    /// The question's number, which the answer repeats.
    pub serial: u64,
    /// A [`Format`].
    pub format: u32,
    /// A new descriptor of the file, whose position others share. Or else the format's subject.
    pub subject: i32,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Answer {
    pub serial: u64,
    /// The address of `len` bytes.
    pub bytes: u64,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct User {
    pub uid: u32,
    /// The name, padded with zeros.
    pub name: [u8; MAX_USER_NAME_BYTES],
}

/// The most users in a container. The module refuses more.
pub const MAX_CONTAINER_USERS: usize = 1024;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Container {
    /// Whether its users' names replace the host's.
    pub has_accounts: u32,
    pub facts_len: u32,
    /// As in `crate::Thread::container`.
    pub facts: [u8; 896],
}

/// An instruction that is a [`crate::collector::branch::Branch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Site {
    /// The instruction's offset in its file.
    pub offset: u32,
    pub word: u32,
}

//! What the agent tells the module, from the settings and from the running kernel's BTF.

use hk_abi::coded;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A probe named `x` calls this helper, and the agent turns that into the kfunc `hk_on_x`.
pub const PLACEHOLDER_HELPER: i32 = 0x4b48;
pub const KFUNC_PREFIX: &str = "hk_on_";

pub const MAX_PROBES: usize = 40;
pub const MAX_RULES: usize = 256;
pub const MAX_RULE_PATH_BYTES: usize = 256;
pub const MAX_EXCLUDED_USERS: usize = 32;
/// In each ABI. Calls with higher numbers are changes with six plain arguments.
pub const CALLS: usize = 512;
/// In place of an argument's index.
pub const NO_ARG: u8 = 0xff;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Setup {
    /// The address of [`CALLS`] [`Recipe`]s for arm64, and as many for 32-bit Arm.
    pub recipes: u64,
    /// The address of `rule_count` [`Rule`]s.
    pub rules: u64,
    pub rule_count: u32,
    pub hashes: u32,
    pub excluded_user_count: u32,
    pub reserved: u32,
    pub excluded_users: [u32; MAX_EXCLUDED_USERS],
    /// Each [`Field`]'s offset in bytes.
    pub offsets: [u32; Field::ALL.len().next_multiple_of(2)],
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Start {
    /// [`found_flags`].
    pub found: u32,
    pub link_count: u32,
    /// The descriptors of the probes' BPF links.
    pub links: [i32; MAX_PROBES],
}

/// What the agent found switched off. The module records each as tampering.
pub mod found_flags {
    /// The agent has switched it on again.
    pub const FTRACE_OFF: u32 = 1;
    pub const AUDIT_OFF: u32 = 2;
}

/// How to record one system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Recipe {
    /// [`call_flags`].
    pub flags: u8,
    /// A [`Special`].
    pub special: u8,
    pub arg_count: u8,
    /// A bit for each argument that is a path.
    pub paths: u8,
    /// A bit for each argument that is another string.
    pub texts: u8,
    /// The first two arguments that are descriptors, or [`NO_ARG`].
    pub fds: [u8; 2],
    /// A bit for each descriptor that is the folder of the path after it.
    pub folders: u8,
}

pub mod call_flags {
    /// Recorded at its exit alone.
    pub const QUERY: u8 = 1;
    pub const CRITICAL: u8 = 2;
    pub const EXCLUDED: u8 = 4;
    pub const RETURNS_FD: u8 = 8;
    pub const NEVER_RETURNS: u8 = 16;
}

coded! {
    /// Calls that need more than their recipe.
    pub enum Special: u8 {
        None = 0 => "none",
        /// Writes the buffer in its second argument.
        Write = 1 => "write",
        /// Writes the vector in its second argument.
        WriteVector = 2 => "write_vector",
        SetClock = 3 => "set_clock",
        SetGroups = 4 => "set_groups",
        /// May change the path of any file.
        Mount = 5 => "mount",
        /// Reaches into another process.
        Trace = 6 => "trace",
        DeleteModule = 7 => "delete_module",
        Exec = 8 => "exec",
        /// May open a file for writing.
        Open = 9 => "open",
    }
}

/// Gives [`rule_flags`] to a file, or to all that is below a folder.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Rule {
    pub flags: u16,
    pub len: u16,
    /// Without a slash at its end, so the root is empty.
    pub path: [u8; MAX_RULE_PATH_BYTES],
}

pub mod rule_flags {
    pub const APP_LOG: u16 = 1;
    pub const NOT_APP_LOG: u16 = 2;
    pub const EXCLUDE_PATH: u16 = 4;
    pub const EXCLUDE_PROGRAM: u16 = 8;
    pub const OMIT_ARGV: u16 = 16;
    pub const OMIT_MESSAGES: u16 = 32;
    pub const NEVER_HOLD: u16 = 64;
}

coded! {
    /// The members that the module reads of structures that the kernel's headers keep private.
    pub enum Field: u8 {
        MountParent = 0 => "mount.mnt_parent",
        MountPoint = 1 => "mount.mnt_mountpoint",
        MountPublic = 2 => "mount.mnt",
        MountInstance = 3 => "mount.mnt_instance",
        MountNamespace = 4 => "mount.mnt_ns",
        NamespaceCommon = 5 => "mnt_namespace.ns",
        LookupName = 6 => "nameidata.name",
        LookupFolder = 7 => "nameidata.dfd",
        OpenName = 8 => "io_open.filename",
        OpenFolder = 9 => "io_open.dfd",
        StatxName = 10 => "io_statx.filename",
        StatxFolder = 11 => "io_statx.dfd",
        UnlinkName = 12 => "io_unlink.filename",
        UnlinkFolder = 13 => "io_unlink.dfd",
        MkdirName = 14 => "io_mkdir.filename",
        MkdirFolder = 15 => "io_mkdir.dfd",
        XattrName = 16 => "io_xattr.filename",
        RenameOld = 17 => "io_rename.oldpath",
        RenameOldFolder = 18 => "io_rename.old_dfd",
        RenameNew = 19 => "io_rename.newpath",
        RenameNewFolder = 20 => "io_rename.new_dfd",
        LinkOld = 21 => "io_link.oldpath",
        LinkOldFolder = 22 => "io_link.old_dfd",
        LinkNew = 23 => "io_link.newpath",
        LinkNewFolder = 24 => "io_link.new_dfd",
        CloseFile = 25 => "io_close.fd",
        WriteData = 26 => "io_async_rw.iter",
    }
}

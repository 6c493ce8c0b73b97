//! What the agent tells the module, from the settings and from the running kernel's BTF.

use hk_abi::coded;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAX_PROBES: usize = 64;
pub const MAX_RULES: usize = 256;
pub const MAX_RULE_PATH_BYTES: usize = 256;
pub const MAX_EXCLUDED_USERS: usize = 32;
pub const MAX_VARIABLES: usize = 16;
/// A variable's name and `=`, padded with zeros.
pub type VariablePrefix = [u8; 64];
/// How many calls each ABI's table has. Calls with higher numbers are recorded as changes with six
/// plain arguments.
pub use hk_abi::directive::CALLS;
/// Stands for no argument, in place of an index.
pub const NO_ARG: u8 = 0xff;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Setup {
    /// How to record each call of arm64, and of 32-bit Arm.
    pub recipes: [[Recipe; CALLS]; 2],
    pub hashes: u32,
    /// The [`rule_flags`] that any rule has.
    pub rules_in_use: u32,
    pub rule_count: u32,
    pub excluded_user_count: u32,
    pub excluded_users: [u32; MAX_EXCLUDED_USERS],
    /// Each [`Field`]'s offset in bytes, or [`ABSENT`].
    pub offsets: [u32; Field::ALL.len()],
    pub rules: [Rule; MAX_RULES],
    /// The environment variables to record, up to the first that is empty.
    pub variables: [VariablePrefix; MAX_VARIABLES],
}

impl Setup {
    pub fn rules(&self) -> &[Rule] {
        self.rules.get(..self.rule_count as usize).unwrap_or_default()
    }

    pub fn excluded_users(&self) -> &[u32] {
        self.excluded_users.get(..self.excluded_user_count as usize).unwrap_or_default()
    }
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

impl Recipe {
    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub fn is(&self, special: Special) -> bool {
        self.special == special as u8
    }
}

pub mod call_flags {
    /// Recorded at its exit alone.
    pub const QUERY: u8 = 1;
    pub const CRITICAL: u8 = 2;
    pub const EXCLUDED: u8 = 4;
    pub const RETURNS_FD: u8 = 8;
    /// Its exit has only a result to record, unless the call writes to a log file.
    pub const ENDS_SIMPLY: u8 = 16;
    /// It is recorded, is not critical, and has one descriptor at most.
    pub const IS_SIMPLE: u8 = 64;
    /// It has strings or a [`super::Special`], so its exit has more to do than to record a result.
    pub const HAS_EXTRAS: u8 = 32;
    /// It is critical, and does not return until an external recorder has its record.
    pub const WAITS: u8 = 128;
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
        /// May open a file for writing, without looking up a name.
        OpenByHandle = 9 => "open_by_handle",
        /// Like `Mount`, but some kernels look up its second path first.
        MoveMount = 10 => "move_mount",
        /// Has a `struct open_how` in its third argument.
        OpenHow = 11 => "open_how",
        /// Has a `struct mount_attr` in its fourth argument.
        MountAttributes = 12 => "mount_attributes",
        /// Binds or listens.
        Socket = 13 => "socket",
        /// Has its flags in a structure.
        Clone = 14 => "clone",
        Connect = 15 => "connect",
    }
}

/// Gives [`rule_flags`] to a file, or to all that is below a folder.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Rule {
    pub flags: u16,
    pub len: u16,
    /// The path without a slash at its end, so the root is empty.
    pub path: [u8; MAX_RULE_PATH_BYTES],
}

impl Rule {
    pub fn path(&self) -> &[u8] {
        self.path.get(..self.len.into()).unwrap_or(&self.path)
    }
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

/// The offset of an optional [`Field`] that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

coded! {
    /// The members that the probes read, and those that the module reads of structures that the
    /// kernel's headers keep private. Only some kernels have one whose name ends in `?`.
    pub enum Field: u8 {
        MountParent = 0 => "mount.mnt_parent",
        MountPoint = 1 => "mount.mnt_mountpoint",
        MountPublic = 2 => "mount.mnt",
        MountNamespace = 3 => "mount.mnt_ns",
        MountInstance = 4 => "mount.mnt_instance?",
        MountOlder = 5 => "mount.mnt_next_for_sb?",
        NamespaceCommon = 6 => "mnt_namespace.ns",
        RegisteredFile = 7 => "io_rsrc_node.file_ptr?",
        FilenameText = 8 => "filename.name",
        OpenLookupFlags = 9 => "open_flags.lookup_flags",
        AreaFlags = 10 => "vm_area_struct.vm_flags",
        AreaFile = 11 => "vm_area_struct.vm_file",
        WriteFile = 12 => "kiocb.ki_filp",
        SocketSock = 13 => "socket.sk",
        SockFamily = 14 => "sock_common.skc_family",
        SockState = 15 => "sock_common.skc_state",
        SockFlags = 16 => "sock_common.skc_flags",
        SockPeerPort = 17 => "sock_common.skc_dport",
        SockType = 18 => "sock.sk_type",
        SockProtocol = 19 => "sock.sk_protocol",
        SockSocket = 20 => "sock.sk_socket",
        TcpSent = 21 => "tcp_sock.bytes_sent",
        TcpResent = 22 => "tcp_sock.bytes_retrans",
        TcpReceived = 23 => "tcp_sock.bytes_received",
        TcpQueuedEnd = 24 => "tcp_sock.write_seq",
        TcpSentEnd = 25 => "tcp_sock.snd_nxt",
        MessageName = 26 => "msghdr.msg_name",
        MessageNameLen = 27 => "msghdr.msg_namelen",
        MessageData = 28 => "msghdr.msg_iter",
        PacketLen = 29 => "sk_buff.len",
        PacketPagedLen = 30 => "sk_buff.data_len",
        PacketProtocol = 31 => "sk_buff.protocol",
        PacketHead = 32 => "sk_buff.head",
        PacketData = 33 => "sk_buff.data",
        PacketNetwork = 34 => "sk_buff.network_header",
        PacketTransport = 35 => "sk_buff.transport_header",
        RequestOpcode = 36 => "io_kiocb.opcode",
        RequestFlags = 37 => "io_kiocb.flags",
        RequestFile = 38 => "io_kiocb.file",
        RequestCompletion = 39 => "io_kiocb.cqe",
        RequestState = 40 => "io_kiocb.async_data",
        CompletionResult = 41 => "io_cqe.res",
        CompletionFlags = 42 => "io_cqe.flags",
        CompletionDescriptor = 43 => "io_cqe.fd",
        OpenName = 44 => "io_open.filename",
        OpenFolder = 45 => "io_open.dfd",
        StatxName = 46 => "io_statx.filename",
        StatxFolder = 47 => "io_statx.dfd",
        UnlinkName = 48 => "io_unlink.filename",
        UnlinkFolder = 49 => "io_unlink.dfd",
        MkdirName = 50 => "io_mkdir.filename",
        MkdirFolder = 51 => "io_mkdir.dfd",
        XattrName = 52 => "io_xattr.filename",
        RenameOld = 53 => "io_rename.oldpath",
        RenameOldFolder = 54 => "io_rename.old_dfd",
        RenameNew = 55 => "io_rename.newpath",
        RenameNewFolder = 56 => "io_rename.new_dfd",
        LinkOld = 57 => "io_link.oldpath",
        LinkOldFolder = 58 => "io_link.old_dfd",
        LinkNew = 59 => "io_link.newpath",
        LinkNewFolder = 60 => "io_link.new_dfd",
        CloseFile = 61 => "io_close.fd",
        WriteData = 62 => "io_async_rw.iter",
        OpenFlags = 63 => "open_flags.open_flag",
        OpenHow = 64 => "io_open.how",
        FileMode = 65 => "file.f_mode",
        WalkPath = 66 => "nameidata.path",
        WalkName = 67 => "nameidata.name",
        WalkLast = 68 => "nameidata.last",
        WalkLastType = 69 => "nameidata.last_type",
        WalkLinks = 70 => "nameidata.total_link_count",
        NamespaceEvent = 71 => "mnt_namespace.event",
        NamespaceSerial = 72 => "mnt_namespace.seq?",
        NamespaceId = 73 => "ns_common.ns_id?",
        CgroupLinkCgroup = 74 => "cgrp_cset_link.cgrp",
        CgroupLinkSet = 75 => "cgrp_cset_link.cset",
        CgroupLinkList = 76 => "cgrp_cset_link.cgrp_link",
        CloneFlags = 77 => "kernel_clone_args.flags",
        OptionKey = 78 => "fs_parameter.key",
        OptionType = 79 => "fs_parameter.type",
        OptionText = 80 => "fs_parameter.string",
        AreaStart = 81 => "vm_area_struct.vm_start",
        AreaEnd = 82 => "vm_area_struct.vm_end",
        AreaPage = 83 => "vm_area_struct.vm_pgoff",
        MultipathSent = 84 => "mptcp_sock.bytes_sent?",
        MultipathReceived = 85 => "mptcp_sock.bytes_received?",
        ExecClears = 86 => "linux_binprm.per_clear",
    }
}

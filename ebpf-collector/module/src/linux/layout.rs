//! The kernel's structures, by the members that the module reads.
//!
//! `layout.c` makes a symbol of each member's offset when the module is built for a kernel, and
//! the kernel's loader puts that into the load instruction. So a member costs what it does in C.
//! The symbol's name ends in the member's size, so a member of another size fails the link.
//!
//! A handle is the address of a structure that lives for as long as the handle is used. A hook's
//! arguments last until it returns. What a member points to lasts as long as its owner, or, if it
//! can be replaced, for as long as interrupts stay masked.

use core::num::NonZeroUsize;
use core::sync::atomic::AtomicU32;

macro_rules! load {
    ($instruction:literal, $symbol:expr, $base:expr, $type:ty) => {{
        let word: u64;
        core::arch::asm!(
            concat!($instruction, ", [{base}, #:lo12:hk_", $symbol, "_{size}]"),
            word = lateout(reg) word,
            base = in(reg) $base,
            size = const size_of::<$type>(),
            options(pure, readonly, nostack, preserves_flags),
        );
        word
    }};
}

/// `name: Type` reads a member, and `&name: Type` gives its address.
macro_rules! structures {
    ($($handle:ident = $prefix:ident { $($name:ident: $type:ty,)* $(&$inner:ident: $inner_type:ty,)* })+) => {$(
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $handle(NonZeroUsize);

        #[allow(dead_code, reason = "not every handle is made from an address, or into one")]
        impl $handle {
            /// # Safety
            /// The address is zero, or that of such a structure which outlives the handle's use.
            #[inline(always)]
            pub unsafe fn at(address: u64) -> Option<Self> {
                NonZeroUsize::new(address as usize).map(Self)
            }

            #[inline(always)]
            pub fn address(self) -> u64 {
                self.0.get() as u64
            }
        }

        impl $handle {
            $(#[inline(always)]
            pub fn $name(self) -> $type {
                let base = self.0.get();
                // SAFETY: the structure is alive, and the linker has checked the member's size.
                unsafe {
                    let word = match size_of::<$type>() {
                        1 => load!("ldrb {word:w}", concat!(stringify!($prefix), "_", stringify!($name)), base, $type),
                        2 => load!("ldrh {word:w}", concat!(stringify!($prefix), "_", stringify!($name)), base, $type),
                        4 => load!("ldr {word:w}", concat!(stringify!($prefix), "_", stringify!($name)), base, $type),
                        _ => load!("ldr {word}", concat!(stringify!($prefix), "_", stringify!($name)), base, $type),
                    };
                    core::mem::transmute_copy(&word)
                }
            })*

            $(#[inline(always)]
            pub fn $inner(self) -> *mut $inner_type {
                let address;
                // SAFETY: it only adds.
                unsafe {
                    core::arch::asm!(
                        concat!("add {}, {}, #:lo12:hk_", stringify!($prefix), "_", stringify!($inner)),
                        lateout(reg) address,
                        in(reg) self.0.get(),
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                address
            })*
        }
    )+};
}

/// One of the kernel's constants that `layout.c` names.
macro_rules! constant {
    ($name:ident) => {{
        let value: u32;
        // SAFETY: it only sets a register.
        unsafe {
            core::arch::asm!(
                concat!("movz {0:w}, #:abs_g1:hk_", stringify!($name)),
                concat!("movk {0:w}, #:abs_g0_nc:hk_", stringify!($name)),
                out(reg) value,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        value
    }};
}
pub(crate) use constant;

structures! {
    Task = task {
        cpu: u32, thread_flags: u64, flags: u32, stack: u64, ptrace: u32, exit_code: u32,
        seccomp_mode: u32, id: u32, group_id: u32, pid_entry: u64, start_time: u64, exec_count: u64,
        parent: Task, leader: Task, credentials: Credentials, login_user: u32, session: u32,
        memory: Option<Memory>, folders: Option<Folders>, files: Option<Files>, process: Process,
        cgroups: Cgroups, namespaces: Option<Namespaces>, rings: u64,
        moves: u64,
        &name: [u64; 2],
    }
    Process = process { terminal: Option<Terminal>, pid_entry: u64, }
    Terminal = terminal { &name: [u8; 64], }
    Credentials = credentials { capabilities: u64, groups: Groups, &ids: [u64; 4], }
    Groups = groups { count: u32, &ids: u8, }
    Memory = memory { program: Option<File>, users: u32, &holders: AtomicU32, }
    Cgroups = cgroups { unified: Cgroup, &links: u64, }
    Cgroup = cgroup { level: u32, node: CgroupNode, }
    CgroupNode = cgroup_node { name: *const u8, }
    Namespaces = namespaces { mounts: u64, }
    Namespace = namespace { inode: u32, }
    Folders = folders { working_entry: u64, &sequence: AtomicU32, &root: Path, &working: Path, }
    Files = files { users: u32, table: FileTable, }
    FileTable = file_table { len: u32, files: *const Option<File>, }
    File = file {
        mount: Mount, entry: Entry, inode: Inode, mode: u32, private: u64,
        entry_if_any: Option<Entry>, inode_if_any: Option<Inode>,
    }
    Entry = entry {
        hashed: u64, parent: Entry, name: *const u8, name_hash_and_len: u64, inode: Option<Inode>,
        file_system: FileSystem, &inode_member: u64, &file_system_member: u64,
    }
    Step = step { text: *const u8, len: u32, }
    Inode = inode {
        mode: u16, uid: u32, gid: u32, number: u64, generation: u32, file_system: FileSystem,
        &file_system_member: u64,
    }
    FileSystem = file_system { device: u32, root: Entry, magic: u64, &mounts: u64, }
    Mount = mount { root: Entry, file_system: FileSystem, }
    Socket = socket { sock: Option<Sock>, file: Option<File>, operations: u64, &inode: u8, }
    Sock = sock {
        family: u16, socket_type: u16, protocol: u16, local_port: u16, peer_port: u16, hosts: u64,
        unix_name: u64, unix_peer: u64, state: u8, error: i32, socket: Option<Socket>,
        &local_v6: [u8; 16], &peer_v6: [u8; 16], &local_vsock: u8, &peer_vsock: u8,
    }
    Registers = registers { state: u64, pc: u64, first_argument: u64, number: i32, &stage: u64, }
    Exec = exec {
        file: File, interpreter: u64, name: u64, arguments: u64, strings_end: u64, count: u32,
        memory: Option<Memory>,
    }
    Program = program { program_type: u32, attach_type: u32, extra: ProgramExtra, }
    ProgramExtra = program_extra { target_name: *const u8, }
    Module = module {
        code: u64, code_len: u32, constants: u64, constants_len: u32, settled: u64, settled_len: u32,
        jumps: u64, jump_count: u32, symbols: *const ElfSymbol, symbol_count: u32, names: *const u8,
    }
    Tracepoint = tracepoint { users: u64, &key: u8, }
    Request = request {}
    Packet = packet {}
}

/// A `struct path`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Path {
    pub mount: Mount,
    pub entry: Entry,
}

/// An `Elf64_Sym`.
#[repr(C)]
pub struct ElfSymbol {
    pub name: u32,
    pub address: u64,
    pub len: u64,
}

/// A copy of a `struct iov_iter`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Iterator([u64; 5]);

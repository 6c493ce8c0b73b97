//! Open files and sockets, and what a lane needs to describe them.

use core::arch::asm;
use core::net::{Ipv6Addr, SocketAddr};
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::fence;

use hk_lane::{Buffer, FileKey, Object};
use hk_record::{Address, Body, Slot};

use super::layout::{File, Inode, Path, Sock, Socket, Task};
use super::paths::{MOUNT_CHANGES, host_path};
use super::sys;
use crate::{Masked, Pen};

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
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
}

/// The slot of an open file or socket.
#[inline(always)]
pub fn slot_of(pen: &mut Pen, file: File) -> Option<Slot> {
    let inode = file.inode();
    if inode.mode() & S_IFMT == S_IFSOCK
        // SAFETY: only the address is used until the next line has proved it to be a socket's.
        && let Some(socket) = unsafe { Socket::at(file.private()) }
        // By its mode alone, a socket's name in a folder would pass for one.
        && socket.inode() as u64 == inode.address()
    {
        return pen.slot_of(socket);
    }
    pen.slot_of(file.path())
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
            pair(sys::rename_lock.load(Relaxed), MOUNT_CHANGES.load(Relaxed)),
        ];
        Some((slot as Slot, key))
    }

    fn describe(self, slot: Slot, buffer: &mut Buffer) -> Option<Body<'_>> {
        let inode = self.entry.inode()?;
        let (path, flags) = host_path(self, buffer);
        Some(Body::File(hk_record::File {
            slot,
            flags,
            mode: inode.mode(),
            uid: inode.uid(),
            gid: inode.gid(),
            device: inode.file_system().device(),
            inode: inode.number(),
            path,
        }))
    }
}

impl Socket {
    #[inline(always)]
    pub fn number(self) -> u64 {
        // SAFETY: a socket and its inode are one allocation.
        unsafe { Inode::at(self.inode() as u64).unwrap_unchecked() }.number()
    }
}

impl Sock {
    #[inline(always)]
    pub fn is_inet(self) -> bool {
        matches!(self.family(), AF_INET | AF_INET6)
    }

    fn address_of(self, port: u16, v4: u32, v6: *const [u8; 16]) -> Address<'static> {
        // SAFETY: the address is in the socket.
        let v6 = Ipv6Addr::from(unsafe { v6.read() });
        let is_v4 = self.family() == AF_INET || v6.to_ipv4_mapped().is_some();
        let host = if is_v4 { v4.to_ne_bytes().into() } else { v6.into() };
        if port == 0 {
            Address::None
        } else {
            Address::Inet(SocketAddr::new(host, u16::from_be(port)))
        }
    }

    /// The name of a Unix socket, or of its peer.
    pub fn unix_address(self, of_peer: bool, buffer: &mut [u8; 128]) -> Address<'_> {
        let len = sys::hk_unix_name(self, of_peer, buffer);
        Address::parse(sys::first(buffer, len))
    }
}

impl Object for Socket {
    #[inline(always)]
    fn key(self) -> Option<(Slot, FileKey)> {
        let (sock, number) = (self.sock()?, self.number());
        let (local, peer) = match sock.family() {
            AF_INET | AF_INET6 => {
                (pair(sock.local_port().into(), sock.peer_port().into()), sock.hosts())
            }
            AF_UNIX => (sock.unix_name(), sock.unix_peer()),
            _ => (0, 0),
        };
        // SAFETY: every kind of socket has this member.
        let [high, low] = unsafe { sock.peer_v6().cast::<[u64; 2]>().read_unaligned() };
        // Sockets are numbered in turn, so those of a busy server seldom share a slot.
        Some((number as Slot, [self.address(), number, local, peer, high, low, 0]))
    }

    fn describe(self, slot: Slot, buffer: &mut Buffer) -> Option<Body<'_>> {
        let sock = self.sock()?;
        let [own_name, peer_name, ..] = buffer.as_chunks_mut().0 else { return None };
        let (local, remote) = match sock.family() {
            AF_INET | AF_INET6 => (
                sock.address_of(sock.local_port(), (sock.hosts() >> 32) as u32, sock.local_v6()),
                sock.address_of(sock.peer_port(), sock.hosts() as u32, sock.peer_v6()),
            ),
            AF_UNIX => (sock.unix_address(false, own_name), sock.unix_address(true, peer_name)),
            _ => (Address::None, Address::None),
        };
        let (family, socket_type, protocol) = (sock.family(), sock.socket_type(), sock.protocol());
        let inode = self.number();
        Some(Body::Socket(hk_record::Socket {
            slot,
            family,
            socket_type,
            protocol,
            inode,
            local,
            remote,
        }))
    }
}

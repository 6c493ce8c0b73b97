//! What all tables share: the header, the checksum, and the pointers from the RSDP down.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;
use core::mem::offset_of;
use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Span;

/// The most that all tables together may hold.
pub const MAX_BYTES: usize = 4 << 20;

/// Why the tables cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the firmware has no ACPI table {0}")]
    Missing(Signature),
    #[error("the ACPI table {0} is damaged: {1}")]
    Damaged(Signature, &'static str),
    #[error("the settings have no [server] section; `sudo hkctl doctor` on this server prints it")]
    NoInventory,
    #[error("server.pci_windows gives the hosts {0} and {1} some of the same buses")]
    SharedBuses(String, String),
    #[error("the ACPI tables hold more than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

/// Declares structures as the specification lays them out: packed and little-endian.
macro_rules! layouts {
    ($($(#[$meta:meta])* $visibility:vis struct $name:ident $fields:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C, packed)]
        $visibility struct $name $fields
    )*};
}
pub(super) use layouts;

layouts! {
    pub struct Header {
        pub signature: [u8; 4],
        pub length: u32,
        pub revision: u8,
        pub checksum: u8,
        pub oem_id: [u8; 6],
        pub oem_table_id: [u8; 8],
        pub oem_revision: u32,
        pub creator_id: [u8; 4],
        pub creator_revision: u32,
    }

    pub struct Rsdp {
        signature: [u8; 8],
        checksum: u8,
        oem_id: [u8; 6],
        revision: u8,
        rsdt_address: u32,
        length: u32,
        xsdt_address: u64,
        extended_checksum: u8,
        reserved: [u8; 3],
    }

    /// A Generic Address Structure.
    pub struct Gas {
        pub address_space: u8,
        pub bit_width: u8,
        pub bit_offset: u8,
        pub access_size: u8,
        pub address: u64,
    }
}

pub const HEADER_BYTES: usize = size_of::<Header>();
/// The id of the address space that the CPUs address directly.
const SYSTEM_MEMORY: u8 = 0;
/// The offsets of the FADT's two pointers to the DSDT.
pub const FADT_DSDT: usize = 40;
pub const FADT_X_DSDT: usize = 140;
const RSDP_SIGNATURE: [u8; 8] = *b"RSD PTR ";
/// The bytes of the RSDP that its first checksum covers.
const RSDP_V1_BYTES: usize = 20;

/// The four letters that name a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature(pub [u8; 4]);

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

/// A table, from its header on.
#[derive(Clone, Copy)]
pub struct Table<'a>(pub &'a [u8]);

/// Part of a table. Offsets count from the start of the part.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    signature: Signature,
    /// Its place in the table.
    pub offset: usize,
    pub bytes: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn signature(self) -> Signature {
        Signature(*self.0.first_chunk().unwrap_or(b"????"))
    }

    pub fn damaged(self, how: &'static str) -> Error {
        Error::Damaged(self.signature(), how)
    }

    pub fn whole(self) -> Entry<'a> {
        Entry { signature: self.signature(), offset: 0, bytes: self.0 }
    }

    pub fn at<T: FromBytes>(self, offset: usize) -> Result<T, Error> {
        self.whole().at(offset)
    }

    pub fn check_length(self) -> Result<(), Error> {
        let is_whole = self.at::<Header>(0)?.length as usize == self.0.len();
        is_whole.then_some(()).ok_or(self.damaged("it is not as long as its header says"))
    }

    pub fn checked(self) -> Result<Self, Error> {
        (checksum(self.0) == 0).then_some(self).ok_or(self.damaged("its checksum is wrong"))
    }

    /// The maker and the model.
    pub fn oem(self) -> String {
        let text = |bytes: &[u8]| {
            let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            format!("{}", text.trim_ascii().escape_ascii())
        };
        let both = |header: Header| text(&header.oem_id) + " " + &text(&header.oem_table_id);
        self.at(0).map(both).unwrap_or_default()
    }

    /// The entries that lie in a row from `offset` to the table's end, but at most `count`.
    /// `length` is given the rest of the table, and says how long its first entry is.
    pub fn entries(
        self,
        mut offset: usize,
        count: u32,
        length: impl Fn(Entry<'a>) -> Result<usize, Error>,
    ) -> Result<Vec<Entry<'a>>, Error> {
        let mut entries = Vec::new();
        while offset != self.0.len() && entries.len() < count as usize {
            let len = length(self.whole().part(offset..self.0.len())?)?;
            if len < 2 {
                return Err(self.damaged("an entry has no length"));
            }
            entries.push(self.whole().part(offset..offset + len)?);
            offset += len;
        }
        Ok(entries)
    }
}

impl Entry<'_> {
    pub fn damaged(self, how: &'static str) -> Error {
        Error::Damaged(self.signature, how)
    }

    pub fn at<T: FromBytes>(self, offset: usize) -> Result<T, Error> {
        let rest = self.bytes.get(offset..).unwrap_or_default();
        let field = T::read_from_prefix(rest).map(|(field, _)| field);
        field.map_err(|_| self.damaged("it is too short for one of its fields"))
    }

    pub fn array<T: FromBytes>(self, offset: u32, count: u32) -> Result<Vec<T>, Error> {
        (0..count as usize).map(|index| self.at(offset as usize + index * size_of::<T>())).collect()
    }

    pub fn part(self, range: Range<usize>) -> Result<Self, Error> {
        let offset = self.offset + range.start;
        let bytes = self.bytes.get(range).ok_or(self.damaged("an entry runs past its end"))?;
        Ok(Self { offset, bytes, ..self })
    }
}

impl Gas {
    /// Where the register is, if it is in memory.
    pub fn span(self) -> Option<Span> {
        let len = (u64::from(self.bit_offset) + u64::from(self.bit_width)).div_ceil(8).max(1);
        (self.address_space == SYSTEM_MEMORY && self.address != 0)
            .then_some(Span::new(self.address, len))
    }
}

impl Header {
    /// The header of a table that the loader makes. It has no length or checksum until [`finish`].
    pub fn new(signature: &[u8; 4], revision: u8) -> Self {
        Self {
            signature: *signature,
            length: 0,
            revision,
            checksum: 0,
            oem_id: *b"HITCHH",
            oem_table_id: *b"MONITOR ",
            oem_revision: 1,
            creator_id: *b"HKLD",
            creator_revision: 1,
        }
    }
}

impl Rsdp {
    pub fn new(xsdt_address: u64) -> Self {
        let mut rsdp = Self {
            signature: RSDP_SIGNATURE,
            checksum: 0,
            oem_id: Header::new(b"XSDT", 1).oem_id,
            revision: 2,
            rsdt_address: 0,
            length: size_of::<Self>() as u32,
            xsdt_address,
            extended_checksum: 0,
            reserved: [0; 3],
        };
        rsdp.checksum = checksum(&rsdp.as_bytes()[..RSDP_V1_BYTES]);
        rsdp.extended_checksum = checksum(rsdp.as_bytes());
        rsdp
    }
}

/// The byte that makes the sum of `bytes` zero.
fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum: u8, &byte| sum.wrapping_sub(byte))
}

/// Overwrites a field that has been read before, and so is there.
pub fn put(bytes: &mut [u8], offset: usize, value: impl IntoBytes + Immutable) {
    bytes[offset..][..size_of_val(&value)].copy_from_slice(value.as_bytes());
}

/// Sets a table's length and checksum.
pub fn finish(table: &mut [u8]) {
    put(table, offset_of!(Header, length), table.len() as u32);
    let old = table[offset_of!(Header, checksum)];
    table[offset_of!(Header, checksum)] = old.wrapping_add(checksum(table));
}

/// The tables that the XSDT lists, and the DSDT.
pub fn gather(rsdp: u64, mut read: impl FnMut(u64, &mut [u8])) -> Result<Vec<Vec<u8>>, Error> {
    let (address, mut rsdp) = (rsdp, Rsdp::new(0));
    read(address, rsdp.as_mut_bytes());
    if rsdp.signature != RSDP_SIGNATURE || checksum(rsdp.as_bytes()) != 0 || rsdp.xsdt_address == 0
    {
        return Err(Error::Damaged(Signature(*b"RSDP"), "it points at no XSDT"));
    }
    let mut room = MAX_BYTES;
    let mut copy = |address: u64| {
        let mut header = Header::new(b"????", 0);
        read(address, header.as_mut_bytes());
        let len = (header.length as usize).max(HEADER_BYTES);
        room = room.checked_sub(len).ok_or(Error::TooLarge)?;
        let mut bytes = vec![0; len];
        read(address, &mut bytes);
        Table(&bytes).check_length().map(|()| bytes)
    };
    let xsdt = copy(rsdp.xsdt_address)?;
    if Table(&xsdt).checked()?.signature().0 != *b"XSDT" {
        return Err(Error::Missing(Signature(*b"XSDT")));
    }
    let mut tables = Vec::new();
    for pointer in xsdt[HEADER_BYTES..].as_chunks().0.iter().filter(|&pointer| *pointer != [0; 8]) {
        let bytes = copy(u64::from_le_bytes(*pointer))?;
        if Table(&bytes).signature().0 == *b"FACP" {
            let fadt = Table(&bytes).checked()?;
            let pointers = [fadt.at::<u64>(FADT_X_DSDT)?, fadt.at::<u32>(FADT_DSDT)?.into()];
            tables.extend(pointers.into_iter().find(|&it| it != 0).map(&mut copy).transpose()?);
        }
        tables.push(bytes);
    }
    Ok(tables)
}

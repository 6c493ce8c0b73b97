//! UEFI's signature lists: what `PK`, `KEK`, `db`, `dbx` and a machine owner's key list hold.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A GUID as it lies in memory, where its first three fields are little-endian.
pub type Guid = [u8; 16];

/// Makes a GUID from the hexadecimal digits of its usual spelling.
pub const fn guid(digits: u128) -> Guid {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = digits.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}

pub const X509: Guid = guid(0xa5c059a1_94e4_4aa7_87b5_ab155c2bf072);
pub const SHA256: Guid = guid(0xc1c41626_504c_4092_aca9_41f936934328);
/// The owner of the entries that we make. Firmware gives it no meaning.
const OWNER: Guid = guid(0x6869746b_6868_4b65_8d72_5f6f776e6572);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    signature_type: Guid,
    list_size: U32,
    header_size: U32,
    signature_size: U32,
}

/// The type and the data of each entry of all the lists in a row; `None` if one is malformed. An
/// entry's owner is left out: it is only a label, which setup menus choose.
pub fn parse<'a, C: Default + Extend<(Guid, &'a [u8])>>(mut bytes: &'a [u8]) -> Option<C> {
    let mut entries = C::default();
    while !bytes.is_empty() {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let first = size_of::<Header>() + header.header_size.get() as usize;
        let list = bytes.split_off(..header.list_size.get() as usize)?.get(first..)?;
        let size = header.signature_size.get() as usize;
        if size <= size_of::<Guid>() || !list.len().is_multiple_of(size) {
            return None;
        }
        let kind = header.signature_type;
        entries.extend(list.chunks(size).map(|entry| (kind, &entry[size_of::<Guid>()..])));
    }
    Some(entries)
}

/// Appends one list, whose entries must all have the same length.
pub fn encode(kind: Guid, entries: &[&[u8]], out: &mut impl Extend<u8>) {
    let size = (size_of::<Guid>() + entries.first().map_or(0, |data| data.len())) as u32;
    let header = Header {
        signature_type: kind,
        list_size: (size_of::<Header>() as u32 + size * entries.len() as u32).into(),
        header_size: 0.into(),
        signature_size: size.into(),
    };
    let entries = entries.iter().flat_map(|data| OWNER.iter().chain(*data));
    out.extend(header.as_bytes().iter().chain(entries).copied());
}

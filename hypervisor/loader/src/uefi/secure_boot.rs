//! Whether the firmware would start anything but the owner's programs.

use alloc::vec::Vec;

use hk_abi::daemon::weakness;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecureBoot {
    Off,
    /// The firmware trusts a key or a program's hash that is not among the owner's.
    OtherKeys,
    OwnersKeys,
}

impl SecureBoot {
    /// For a firmware that enforces Secure Boot. `enrolled` is what its `PK`, `KEK` and `db` hold,
    /// and `owners` is what the boot image expects there. Both are signature lists in a row.
    pub fn judge(enrolled: &[u8], owners: &[u8]) -> Self {
        let owners = signatures(owners).unwrap_or_default();
        let is_owners = |all: Vec<_>| !all.is_empty() && all.iter().all(|one| owners.contains(one));
        if signatures(enrolled).is_some_and(is_owners) { Self::OwnersKeys } else { Self::OtherKeys }
    }

    pub(crate) fn weakness(self) -> u32 {
        match self {
            Self::Off => weakness::SECURE_BOOT_OFF,
            Self::OtherKeys => weakness::OTHER_BOOT_KEYS,
            Self::OwnersKeys => 0,
        }
    }
}

/// The type and the data of each entry of each `EFI_SIGNATURE_LIST`; `None` if one is malformed.
/// The GUID of an entry's owner is left out: it is only a label, which setup menus choose.
fn signatures(mut lists: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    const GUID_BYTES: usize = 16;
    const HEADER_BYTES: usize = GUID_BYTES + 12;
    let mut all = Vec::new();
    while !lists.is_empty() {
        let size = |index: usize| {
            Some(u32::from_le_bytes(*lists.get(GUID_BYTES + 4 * index..)?.first_chunk()?) as usize)
        };
        let (list_bytes, header_bytes, entry_bytes) = (size(0)?, size(1)?, size(2)?);
        let (list, rest) = lists.split_at_checked(list_bytes)?;
        let entries = list.get(HEADER_BYTES + header_bytes..)?;
        if entry_bytes <= GUID_BYTES || !entries.len().is_multiple_of(entry_bytes) {
            return None;
        }
        let kind = &list[..GUID_BYTES];
        all.extend(entries.chunks(entry_bytes).map(|entry| (kind, &entry[GUID_BYTES..])));
        lists = rest;
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::SecureBoot::*;
    use super::*;

    fn list(kind: u8, label: u8, entries: &[[u8; 4]]) -> Vec<u8> {
        let sizes = [28 + 20 * entries.len() as u32, 0, 20].map(u32::to_le_bytes);
        let entries = entries.iter().flat_map(|data| [label; 16].into_iter().chain(*data));
        [kind; 16].into_iter().chain(sizes.concat()).chain(entries).collect()
    }

    #[test]
    fn only_the_owners_entries_lock_the_firmware() {
        let owners = [list(1, 0, &[*b"cert"]), list(2, 0, &[*b"rom1", *b"rom2"])].concat();
        let judge = |lists: &[Vec<u8>]| SecureBoot::judge(&lists.concat(), &owners);
        assert_eq!(judge(&[list(2, 9, &[*b"rom2"]), list(1, 9, &[*b"cert"])]), OwnersKeys);
        assert_eq!(judge(&[owners.clone(), list(1, 0, &[*b"shim"])]), OtherKeys);
        assert_eq!(judge(&[list(2, 0, &[*b"rom1", *b"grub"])]), OtherKeys);
        assert_eq!(judge(&[list(2, 0, &[*b"cert"])]), OtherKeys);
        assert_eq!(judge(&[]), OtherKeys);
        assert_eq!(SecureBoot::judge(&owners, &[]), OtherKeys);
    }

    #[test]
    fn a_damaged_list_is_not_the_owners() {
        let owners = list(1, 0, &[*b"cert"]);
        for len in 0..owners.len() {
            assert_eq!(SecureBoot::judge(&owners[..len], &owners), OtherKeys);
        }
        for place in 16..28 {
            let mut damaged = owners.clone();
            damaged[place] = if damaged[place] == 0 { 0xff } else { 0 };
            assert_eq!(SecureBoot::judge(&damaged, &owners), OtherKeys);
        }
    }
}

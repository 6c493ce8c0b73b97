//! Whether the firmware would start anything but the owner's programs.

use alloc::vec::Vec;

use hk_abi::signature_list::parse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecureBoot {
    Off,
    /// The firmware trusts a key or a program's hash that is not among the owner's.
    OtherKeys,
    OwnersKeys,
}

impl SecureBoot {
    /// Classifies a firmware that enforces Secure Boot. `enrolled` is what its `PK`, `KEK` and `db`
    /// hold, and `owners` is what the boot image expects there. Both are signature lists in a row.
    pub fn judge(enrolled: &[u8], owners: &[u8]) -> Self {
        let owners: Vec<_> = parse(owners).unwrap_or_default();
        let is_owners = |all: Vec<_>| !all.is_empty() && all.iter().all(|one| owners.contains(one));
        if parse(enrolled).is_some_and(is_owners) { Self::OwnersKeys } else { Self::OtherKeys }
    }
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

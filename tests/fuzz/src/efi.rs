//! The files that `hkctl secure-boot` reads, and the signature lists that the loader reads too.

use hk_abi::signature_list::{self, Guid, SHA256};
use hk_setup::secure_boot::{digest, driver_digests, list};

use crate::Seeds;

type Entries<'a> = Vec<(Guid, &'a [u8])>;

pub fn check(bytes: &[u8]) {
    if let (Ok(digests), [b'M', b'Z', ..]) = (driver_digests(bytes), bytes) {
        assert_eq!(digests, [digest(bytes).unwrap()]);
    }
    if let Some(entries) = signature_list::parse::<Entries<'_>>(bytes) {
        let mut written = Vec::new();
        entries
            .iter()
            .for_each(|&(kind, data)| signature_list::encode(kind, &[data], &mut written));
        assert_eq!(signature_list::parse(&written), Some(entries));
    }
    list::parse(bytes).iter().flatten().for_each(|entry| _ = entry.subject());
}

/// So many zeros, with these bytes at these offsets.
fn file(len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut file = vec![0; len];
    fields.iter().for_each(|&(at, bytes)| file[at..][..bytes.len()].copy_from_slice(bytes));
    file
}

pub fn seeds() -> Seeds {
    let driver = file(
        512,
        &[
            (0, b"MZ"),
            (60, &[64]),
            (64, b"PE\0\0\x64\xaa\x01"),
            // The optional header's length and magic, `SizeOfHeaders`, the subsystem, and the
            // number of directories.
            (84, &[240, 0, 0, 0, 0x0b, 0x02]),
            (148, &[0x80, 1]),
            (156, &[11]),
            (196, &[16]),
            // The one section's length and offset.
            (344, &[0x80, 0, 0, 0, 0x80, 1]),
        ],
    );
    let rom = file(
        1024,
        &[
            (0, &[0x55, 0xaa, 2]),
            (0x16, &[0, 2, 0x20]),
            (0x20, b"PCIR"),
            (0x30, &[2, 0, 0, 0, 3, 0x80]),
            (512, &driver),
        ],
    );
    let event_log = file(
        115,
        &[
            (28, &[33]),
            (32, b"Spec ID Event03"),
            // One algorithm, SHA-256, and then a driver's event in PCR 2.
            (56, &[1, 0, 0, 0, 0x0b, 0, 32]),
            (65, &[2, 0, 0, 0, 4, 0, 0, 0x80, 1, 0, 0, 0, 0x0b]),
        ],
    );
    let mut seeds = vec![driver, rom, event_log];
    seeds.iter().for_each(|seed| assert_eq!(driver_digests(seed).unwrap().len(), 1));
    let mut lists = Vec::new();
    signature_list::encode(SHA256, &[&[1; 32], &[2; 32]], &mut lists);
    seeds.push(lists);
    seeds
}

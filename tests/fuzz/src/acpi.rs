//! ACPI tables in a row, read and rewritten as the loader does at boot.

#[path = "../../../hypervisor/board/tests/acpi/server.rs"]
mod server;

use hk_abi::locked::Locked;
use hk_board::Plan;
use hk_board::acpi::Acpi;

use crate::Seeds;

const ADDRESS: u64 = 0x8000_0000;
const HEADER_BYTES: usize = 36;

/// Each table gets a good checksum, which a fuzzer would seldom find.
fn split(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let next = || {
        let len = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?) as usize;
        let mut table = bytes.split_off(..len.max(HEADER_BYTES))?.to_vec();
        server::seal(&mut table);
        Some(table)
    };
    std::iter::from_fn(next).collect()
}

fn gather(memory: &[u8]) -> Option<Acpi> {
    let read = |address: u64, into: &mut [u8]| {
        let rest = memory.get(address.wrapping_sub(ADDRESS) as usize..).unwrap_or_default();
        into.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
    };
    Acpi::gather(ADDRESS, read).ok()
}

/// Returns the tables that Linux would get.
fn boot(acpi: &Acpi) -> Option<Vec<u8>> {
    let board = acpi.board(&server::inventory()).ok()?;
    let blob = acpi.for_linux(&Plan::new(&board, &Locked::DEFAULT), ADDRESS).ok()?;
    let seen = gather(&blob).unwrap().board(&server::inventory()).unwrap();
    assert!(seen.iommus.is_empty() && seen.devices.iter().all(|device| device.hazard.is_none()));
    Some(blob)
}

pub fn check(bytes: &[u8]) {
    for acpi in gather(bytes).into_iter().chain(Acpi::new(split(bytes))) {
        boot(&acpi);
    }
}

pub fn seeds() -> Seeds {
    let for_linux = boot(&Acpi::new(server::tables()).unwrap()).unwrap();
    vec![server::tables().concat(), for_linux]
}

//! The boot image's parts, and the check of each against its digest.

use hk_abi::image::{MAGIC, Part, Table};
use hk_abi::inventory::Range;
use hk_abi::locked::{self, DeadlineOwner, Locked, SealMode};
use hk_abi::{PAGE_BYTES, daemon, linux};
use hk_platform::setup::MonitorHeader;
use hk_platform::{Bus, Span};
use sha2::{Digest, Sha256};
use zerocopy::FromBytes;

use crate::BootError;

/// The boot image as the boot loader left it.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// The loader's code and data, the rest of the file, and the loader's heap and stack.
    pub span: Span,
    pub code: Span,
    /// What follows the loader in the file: the monitor, the parts' table and the parts.
    pub rest: &'a [u8],
}

/// The daemon for this board's CPUs.
pub(crate) struct Daemon<'a> {
    pub code: Result<&'a [u8], BootError>,
    pub sha256: [u8; 32],
}

impl<'a> Image<'a> {
    /// The monitor's file, and what follows it.
    fn split(&self) -> Result<(MonitorHeader, &'a [u8], &'a [u8]), BootError> {
        let split = MonitorHeader::read_from_prefix(self.rest).ok().and_then(|(header, _)| {
            let (monitor, parts) = self.rest.split_at_checked(header.file_bytes as usize)?;
            let is_whole = header.code_bytes > 0 && monitor.len().is_multiple_of(PAGE_BYTES);
            is_whole.then_some((header, monitor, parts))
        });
        split.ok_or(BootError::MissingPart("monitor"))
    }

    pub(crate) fn is_for_realm(&self) -> bool {
        self.split().is_ok_and(|(header, ..)| header.is_realm != 0)
    }

    /// Copies the monitor to the start of `room`, and returns where its code is.
    pub(crate) fn install_monitor(&self, bus: &dyn Bus, room: Span) -> Result<Span, BootError> {
        let (header, file, _) = self.split()?;
        if file.len() as u64 > room.len() {
            return Err(BootError::Misplaced("monitor"));
        }
        bus.write(room.start, file);
        Ok(Span::new(room.start, header.code_bytes))
    }

    pub fn table(&self) -> Result<Table, BootError> {
        let table = Table::read_from_prefix(self.split()?.2).ok().map(|(table, _)| table);
        let table = table.filter(|table| table.magic == MAGIC).ok_or(BootError::NoParts)?;
        let fits = table.settings.len as usize <= linux::MAX_SETTINGS_BYTES
            && table.daemon.len.max(table.portable_daemon.len) as usize <= daemon::MAX_IMAGE_BYTES;
        if fits && is_possible(&table.locked) { Ok(table) } else { Err(BootError::Settings) }
    }

    /// What the settings say of a server's devices.
    pub fn inventory(&self) -> Result<&'a [Range], BootError> {
        match self.verified(&self.table()?.inventory, "server's inventory") {
            Err(BootError::MissingPart(_)) => Ok(&[]),
            bytes => <[Range]>::ref_from_bytes(bytes?).map_err(|_| BootError::Settings),
        }
    }

    pub(crate) fn daemon(&self, table: &Table, has_crypto: bool) -> Daemon<'a> {
        let (part, name) = match has_crypto {
            true => (&table.daemon, "daemon"),
            false => (&table.portable_daemon, "daemon for CPUs without AES instructions"),
        };
        Daemon { code: self.verified(part, name), sha256: part.sha256 }
    }

    pub fn verified(&self, part: &Part, name: &'static str) -> Result<&'a [u8], BootError> {
        let (.., parts) = self.split()?;
        match parts.get(part.offset as usize..).and_then(|rest| rest.get(..part.len as usize)) {
            Some([]) => Err(BootError::MissingPart(name)),
            Some(bytes) if Sha256::digest(bytes) == part.sha256 => Ok(bytes),
            _ => Err(BootError::ChangedPart(name)),
        }
    }
}

fn is_possible(locked: &Locked) -> bool {
    SealMode::from_code(locked.seal).is_some()
        && DeadlineOwner::from_code(locked.deadline_owner).is_some()
        && (locked::MIN_DEADLINE_NANOS..=locked::MAX_DEADLINE_NANOS)
            .contains(&locked.deadline_nanos)
        && (locked::MIN_LANE_BYTES..=locked::MAX_LANE_BYTES).contains(&locked.lane_bytes)
        && locked.lane_bytes.is_power_of_two()
}

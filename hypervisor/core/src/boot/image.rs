//! The boot image's parts, and the check of each against its digest.

use hk_abi::image::{MAGIC, Part, Table};
use hk_abi::locked::{self, DeadlineOwner, Locked, SealMode};
use hk_abi::{daemon, linux};
use hk_board::Span;
use sha2::{Digest, Sha256};
use zerocopy::FromBytes;

use super::BootError;

/// The monitor as the loader left it.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// Its code, its data, the parts, its heap and its stacks.
    pub span: Span,
    pub code: Span,
    /// From the parts' table on, and where that is.
    pub parts: &'a [u8],
    pub parts_address: u64,
}

impl<'a> Image<'a> {
    pub(super) fn table(&self) -> Result<Table, BootError> {
        let table = Table::read_from_prefix(self.parts).ok().map(|(table, _)| table);
        let table = table.filter(|table| table.magic == MAGIC).ok_or(BootError::NoParts)?;
        let fits = table.settings.len as usize <= linux::MAX_SETTINGS_BYTES
            && table.daemon.len.max(table.portable_daemon.len) as usize <= daemon::MAX_IMAGE_BYTES;
        if fits && is_possible(&table.locked) { Ok(table) } else { Err(BootError::Settings) }
    }

    pub(super) fn span_of(&self, part: &Part) -> Span {
        Span::new(self.parts_address + u64::from(part.offset), part.len.into())
    }

    pub(super) fn verified(&self, part: &Part, name: &'static str) -> Result<&'a [u8], BootError> {
        let bytes =
            self.parts.get(part.offset as usize..).and_then(|rest| rest.get(..part.len as usize));
        match bytes {
            Some([]) => Err(BootError::MissingPart(name)),
            Some(bytes) if digest(bytes) == part.sha256 => Ok(bytes),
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

pub(super) fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

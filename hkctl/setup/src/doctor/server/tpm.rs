//! A server's TPM 2.0, as the ACPI table `TPM2` describes it.

use std::path::Path;

use serde::Serialize;

use crate::doctor::host::{ACPI_TABLES, read_start};

/// The offset of the table's field that says how commands are started, and two of its values.
const START_METHOD: usize = 48;
const ARM_SMC: u32 = 11;
const ARM_FF_A: u32 = 15;
/// The offset of the SMC's function id, if the method is [`ARM_SMC`].
const FUNCTION_ID: usize = 60;

/// Whether there is a TPM, and who could use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tpm {
    None,
    /// The loader and Linux could both use it.
    Shared,
    /// Linux would reach it by FF-A, which the monitor does not pass on.
    LoaderOnly,
}

impl Tpm {
    /// The TPM, and the SMC by which Linux starts its commands, if there is one.
    pub(super) fn read(root: &Path) -> (Self, Option<u32>) {
        let Ok(table) = read_start(&root.join(ACPI_TABLES).join("TPM2"), 64) else {
            return (Self::None, None);
        };
        let word = |at: usize| Some(u32::from_le_bytes(*table.get(at..)?.first_chunk()?));
        match word(START_METHOD) {
            Some(ARM_SMC) => (Self::Shared, word(FUNCTION_ID)),
            Some(ARM_FF_A) => (Self::LoaderOnly, None),
            _ => (Self::Shared, None),
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Shared => "guards the log's keys once the server is locked; Linux keeps it",
            Self::LoaderOnly => "guards the log's keys once the server is locked; Linux loses it",
        }
    }
}

//! A server's TPM 2.0, as the ACPI table `TPM2` describes it.

use std::path::Path;

use serde::Serialize;

const START_METHOD: usize = 48;
const ARM_SMC: u32 = 11;
const ARM_FF_A: u32 = 15;
/// Among the parameters of [`ARM_SMC`].
const FUNCTION_ID: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tpm {
    None,
    Shared,
    /// Linux would reach it by FF-A, which the monitor does not pass on.
    LoaderOnly,
}

impl Tpm {
    /// Also returns the SMC by which Linux starts the TPM's commands, if there is one.
    pub(super) fn read(root: &Path) -> (Self, Option<u32>) {
        let Ok(table) = super::read(&root.join(super::TABLES).join("TPM2"), 64) else {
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

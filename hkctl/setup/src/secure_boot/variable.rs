//! The UEFI variables that hold the lists.

use std::path::{Path, PathBuf};

const GLOBAL_VARIABLE: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";
const IMAGE_SECURITY_DATABASE: &str = "d719b2cb-3d3a-4596-a3bc-dad00e67656f";
/// One of Secure Boot's four variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Pk,
    Kek,
    Db,
    Dbx,
}

impl Variable {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pk => "PK",
            Self::Kek => "KEK",
            Self::Db => "db",
            Self::Dbx => "dbx",
        }
    }

    /// The GUID that goes with its name.
    pub fn vendor(self) -> &'static str {
        match self {
            Self::Pk | Self::Kek => GLOBAL_VARIABLE,
            Self::Db | Self::Dbx => IMAGE_SECURITY_DATABASE,
        }
    }

    /// Its file in a folder of keys, such as `db.esl`.
    pub fn file(self, folder: &Path, extension: &str) -> PathBuf {
        folder.join(self.name()).with_extension(extension)
    }

    /// The variable whose key signs a write to this one.
    pub(crate) fn authority(self) -> Self {
        match self {
            Self::Pk | Self::Kek => Self::Pk,
            Self::Db | Self::Dbx => Self::Kek,
        }
    }
}

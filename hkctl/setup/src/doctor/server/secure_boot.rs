//! What the firmware would boot, by its variables.

use std::path::Path;

use serde::Serialize;

use crate::doctor::host::{entries, read_start};
use crate::secure_boot::{OWNER_NAME, Variable, list};

const MAX_VARIABLE_BYTES: u64 = 1 << 20;

/// The state of Secure Boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SecureBoot {
    /// Linux cannot read the firmware's variables.
    Unknown,
    Unsupported,
    /// It is off, and takes new keys.
    SetupMode,
    Off,
    OtherKeys,
    /// Every certificate has a name that `hkctl` gives. Only a boot compares the keys themselves.
    OwnersKeys,
}

impl SecureBoot {
    /// The state, and the subjects of the certificates that are not the owner's.
    pub fn read(root: &Path) -> (Self, Vec<String>) {
        let folder = root.join("sys/firmware/efi/efivars");
        // A variable's file starts with four bytes of attributes.
        let variable = |file: &str| {
            Some(read_start(&folder.join(file), MAX_VARIABLE_BYTES).ok()?.get(4..)?.to_vec())
        };
        let flag =
            |name| variable(&format!("{name}-{}", Variable::Pk.vendor())).map(|it| it == [1]);
        let mut others = Vec::new();
        for name in [Variable::Pk, Variable::Kek, Variable::Db] {
            let bytes = variable(&format!("{}-{}", name.name(), name.vendor())).unwrap_or_default();
            let subjects = match list::parse(&bytes) {
                Ok(entries) => entries.iter().filter_map(list::Entry::subject).collect(),
                Err(_) => vec![format!("a damaged {}", name.name())],
            };
            others.extend(subjects.into_iter().filter(|subject| !subject.starts_with(OWNER_NAME)));
        }
        let state = match (flag("SecureBoot"), flag("SetupMode")) {
            _ if entries(&folder).next().is_none() => Self::Unknown,
            (None, _) => Self::Unsupported,
            (_, Some(true)) => Self::SetupMode,
            (Some(false), _) => Self::Off,
            (Some(true), _) if others.is_empty() => Self::OwnersKeys,
            (Some(true), _) => Self::OtherKeys,
        };
        (state, others)
    }

    /// Whether root could boot without the monitor, as far as is known.
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Unknown | Self::OwnersKeys)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Unknown => "unknown: efivarfs is not mounted",
            Self::Unsupported => "not in this firmware",
            Self::SetupMode => "off, and ready to take your keys",
            Self::Off => "off",
            Self::OtherKeys => "on, and trusts keys that are not yours",
            Self::OwnersKeys => "on, with keys that are named as hkctl names them",
        }
    }
}

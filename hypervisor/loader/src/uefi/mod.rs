//! A boot by UEFI: what the loader keeps of the firmware, and the firmware that Linux sees.
//!
//! Linux never calls the real firmware, whose runtime services can write to flash. It gets a system
//! table of the loader's making, with a clock and one constant variable.

pub mod calendar;
pub mod memory_map;
pub mod secure_boot;
mod system_table;

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::daemon::{Tpm, weakness};
use hk_abi::locked::{Locked, flags};
use hk_board::acpi::Acpi;
use uefi_raw::Guid;
use uefi_raw::table::boot::MemoryDescriptor;
use zerocopy::{Immutable, IntoBytes};

pub use self::secure_boot::SecureBoot;
pub(crate) use self::system_table::install;

/// UEFI aligns runtime memory to this, so that it suits every page size of Linux's.
pub const RUNTIME_PAGE: u64 = 64 * 1024;

pub struct Uefi {
    pub acpi: Acpi,
    /// The memory map, as it was when boot services ended.
    pub memory_map: Vec<MemoryDescriptor>,
    /// The firmware's vendor, in UTF-16, with its terminating zero.
    pub vendor: Vec<u16>,
    pub revision: u32,
    /// The configuration tables that Linux gets as they are, and their addresses.
    pub tables: Vec<(Guid, u64)>,
    pub secure_boot: SecureBoot,
    /// The certificate of the key that signs Linux's own modules, in DER. It may be empty.
    pub module_key: Vec<u8>,
    /// `None` if the firmware knows of no TPM.
    pub tpm: Option<Tpm>,
    pub runtime: Runtime,
}

impl Uefi {
    pub(crate) fn weaknesses(&self, locked: &Locked) -> u32 {
        let is_used = |tpm: Tpm| tpm.has_key() && tpm.count != 0 && locked.has(flags::BIND_KEYS);
        match self.secure_boot {
            SecureBoot::Off => weakness::SECURE_BOOT_OFF,
            SecureBoot::OtherKeys => weakness::OTHER_BOOT_KEYS,
            SecureBoot::OwnersKeys if self.tpm.is_none_or(is_used) => 0,
            SecureBoot::OwnersKeys => weakness::TPM_UNUSED,
        }
    }

    /// Whether Linux is told of Secure Boot. It then locks down, and without the key of our module
    /// it could not record.
    fn shows_secure_boot(&self) -> bool {
        self.secure_boot != SecureBoot::Off && !self.module_key.is_empty()
    }
}

/// What the runtime services find at the start of the [`RUNTIME_PAGE`] after their code.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct RuntimeData {
    pub epoch: u64,
    /// The vendor and the name of the one variable, whose value is 1.
    pub vendor: [u8; 16],
    pub name: [u16; 12],
}

/// The runtime services that Linux gets.
pub struct Runtime {
    /// Their code. It runs at the start of any [`RUNTIME_PAGE`], and uses only the [`RuntimeData`].
    pub code: &'static [u8],
    /// Where each function starts in `code`.
    pub get_time: u64,
    pub set_time: u64,
    pub get_variable: u64,
    pub unsupported: u64,
    /// What to add to the counter for the ticks since 1970, if the firmware knew the time.
    pub epoch: Option<u64>,
}

/// The kernel's command line, out of `bootargs.env`. As in U-Boot, the last line that sets it wins.
pub fn command_line(file: &[u8]) -> Option<String> {
    let mut lines = str::from_utf8(file).ok()?.trim_start_matches('\u{feff}').lines().rev();
    let line = lines.find_map(|line| line.trim().strip_prefix("bootargs="))?;
    (!line.contains('\0')).then(|| line.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_read_as_people_type_it() {
        for file in [
            "bootargs=ro quiet",
            "\u{feff}bootargs=ro quiet\r\n",
            "# ours\n bootargs=ro quiet \n\n",
        ] {
            assert_eq!(command_line(file.as_bytes()).as_deref(), Some("ro quiet"));
        }
        for file in [&b""[..], b"ro quiet\n", b"bootargs=\xff", b"bootargs=ro\0quiet"] {
            assert_eq!(command_line(file), None);
        }
    }
}

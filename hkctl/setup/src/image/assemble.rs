//! Appends to the monitor all that it trusts, in the layout of [`hk_abi::image`].

use anyhow::{Context, Result, ensure};
use hk_abi::image::{DATA_SECTION_OFFSET, IMAGE_SIZE_OFFSET, MAGIC, MAX_FILE_BYTES, Part, Table};
use hk_abi::linux::MAX_SETTINGS_BYTES;
use hk_abi::{PAGE_BYTES, daemon};
use hk_settings::Settings;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

/// The magic number in the header of an arm64 `Image`, and where it is.
const ARM64_MAGIC: (&[u8], usize) = (b"ARM\x64", 56);

/// All that goes into a boot image.
pub struct Parts<'a> {
    pub monitor: &'a [u8],
    pub daemon: &'a [u8],
    /// The daemon for CPUs without the AES and SHA-2 instructions. It may be empty.
    pub portable_daemon: &'a [u8],
    /// The compiled driver of the log disk's controller.
    pub template: &'a [u8],
    pub settings: &'a Settings,
    /// The signature lists of the owner's Secure Boot keys; empty if there are none.
    pub owner_keys: &'a [u8],
}

impl Parts<'_> {
    /// The boot image. Equal parts give equal bytes.
    pub fn assemble(&self) -> Result<Vec<u8>> {
        let settings = self.settings.to_toml();
        self.check(&settings)?;

        let mut image = self.monitor.to_vec();
        let table_at = image.len().next_multiple_of(PAGE_BYTES);
        image.resize(table_at + PAGE_BYTES, 0);
        let mut append = |bytes: &[u8]| {
            let offset = (image.len() - table_at) as u32;
            image.extend_from_slice(bytes);
            image.resize(image.len().next_multiple_of(PAGE_BYTES), 0);
            Part { offset, len: bytes.len() as u32, sha256: Sha256::digest(bytes).into() }
        };
        let table = Table {
            magic: MAGIC,
            locked: self.settings.locked(),
            daemon: append(self.daemon),
            portable_daemon: append(self.portable_daemon),
            template: append(self.template),
            settings: append(settings.as_bytes()),
            inventory: append(self.settings.server.inventory().as_bytes()),
            owner_keys: append(self.owner_keys),
        };
        image[table_at..][..size_of::<Table>()].copy_from_slice(table.as_bytes());
        check_size("the boot image", image.len(), MAX_FILE_BYTES)?;
        if image.starts_with(b"MZ") {
            size_data_section(&mut image).context("the monitor's EFI header is damaged")?;
        }
        Ok(image)
    }

    fn check(&self, settings: &str) -> Result<()> {
        let (magic, at) = ARM64_MAGIC;
        let is_image = self.monitor.get(at..).is_some_and(|rest| rest.starts_with(magic));
        ensure!(is_image, "the monitor is not an arm64 Image");
        let has_table = self.monitor.chunks(PAGE_BYTES).any(|page| page.starts_with(&MAGIC));
        ensure!(!has_table, "the monitor is a finished boot image already");
        ensure!(!self.daemon.is_empty(), "the daemon is empty");
        for daemon in [self.daemon, self.portable_daemon] {
            ensure!(!daemon.starts_with(b"\x7fELF"), "the daemon is an ELF file, not a flat image");
            check_size("the daemon", daemon.len(), daemon::MAX_IMAGE_BYTES)?;
        }
        check_size("the text of the settings", settings.len(), MAX_SETTINGS_BYTES)
    }
}

/// Extends the EFI program's last section over the parts and the loader's working memory.
fn size_data_section(image: &mut [u8]) -> Option<()> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?));
    let [memory_size, address, file_size] = [8, 12, 16].map(|field| DATA_SECTION_OFFSET + field);
    let (start, memory_end) = (word(address)?, word(IMAGE_SIZE_OFFSET)?);
    for (field, end) in [(memory_size, memory_end), (file_size, image.len() as u32)] {
        image[field..][..4].copy_from_slice(&end.checked_sub(start)?.to_le_bytes());
    }
    Some(())
}

fn check_size(what: &str, len: usize, limit: usize) -> Result<()> {
    ensure!(len <= limit, "{what} has {len} bytes, and the limit is {limit}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use zerocopy::FromBytes;

    use super::*;

    fn monitor() -> Vec<u8> {
        let mut monitor = vec![7; 5000];
        monitor[56..60].copy_from_slice(b"ARM\x64");
        monitor
    }

    fn assemble(monitor: &[u8], daemon: &[u8]) -> Result<Vec<u8>> {
        let settings = &Settings::default();
        Parts {
            monitor,
            daemon,
            portable_daemon: b"",
            template: b"steps",
            settings,
            owner_keys: b"keys",
        }
        .assemble()
    }

    #[test]
    fn the_table_finds_and_measures_each_part() {
        let image = assemble(&monitor(), b"daemon").unwrap();
        assert!(image.starts_with(&monitor()));
        let rest = &image[2 * PAGE_BYTES..];
        let (table, _) = Table::read_from_prefix(rest).unwrap();
        assert_eq!((table.magic, table.locked), (MAGIC, Settings::default().locked()));
        let text = Settings::default().to_toml();
        for (part, bytes) in [
            (table.daemon, &b"daemon"[..]),
            (table.portable_daemon, b""),
            (table.template, b"steps"),
            (table.owner_keys, b"keys"),
            (table.settings, text.as_bytes()),
        ] {
            assert_eq!(part.offset as usize % PAGE_BYTES, 0);
            assert_eq!(&rest[part.offset as usize..][..part.len as usize], bytes);
            assert_eq!(part.sha256, <[u8; 32]>::from(Sha256::digest(bytes)));
        }
    }

    #[test]
    fn wrong_files_are_named() {
        let refusal =
            |monitor: &[u8], daemon: &[u8]| assemble(monitor, daemon).unwrap_err().to_string();
        let finished = assemble(&monitor(), b"daemon").unwrap();
        let huge = [monitor(), vec![0; MAX_FILE_BYTES]].concat();
        assert!(refusal(b"short", b"daemon").contains("not an arm64 Image"));
        assert!(refusal(&finished, b"daemon").contains("already"));
        assert!(refusal(&huge, b"daemon").contains("the boot image has"));
        assert!(refusal(&monitor(), b"").contains("empty"));
        assert!(refusal(&monitor(), b"\x7fELF").contains("ELF"));
        assert!(
            refusal(&monitor(), &vec![1; daemon::MAX_IMAGE_BYTES + 1]).contains("the daemon has")
        );
    }
}

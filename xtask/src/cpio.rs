//! Writes the "newc" archives that Linux takes as an initramfs.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::files;

const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;

/// An archive that is being written. Everything belongs to root and has no date, so equal contents
/// give equal bytes. Names have no leading slash, and their folders are added as needed.
#[derive(Default)]
pub struct Archive {
    bytes: Vec<u8>,
    folders: BTreeSet<String>,
}

impl Archive {
    pub fn folder(&mut self, name: &str) -> Result<()> {
        if self.folders.insert(name.to_owned()) {
            self.add(name, FOLDER | 0o755, b"")?;
        }
        Ok(())
    }

    pub fn file(&mut self, name: &str, contents: &[u8], mode: u32) -> Result<()> {
        self.add(name, FILE | mode & 0o7777, contents)
    }

    /// Adds a file of the build machine, with its mode.
    pub fn copy(&mut self, name: &str, from: &Path) -> Result<()> {
        self.file(name, &files::read(from)?, from.metadata()?.permissions().mode())
    }

    pub fn link(&mut self, name: &str, to: &str) -> Result<()> {
        self.add(name, LINK | 0o777, to.as_bytes())
    }

    fn add(&mut self, name: &str, mode: u32, contents: &[u8]) -> Result<()> {
        if let Some((folder, _)) = name.rsplit_once('/') {
            self.folder(folder)?;
        }
        let len = u32::try_from(contents.len()).with_context(|| format!("{name} is over 4 GiB"))?;
        self.bytes.extend(b"070701");
        for field in [0, mode, 0, 0, 1, 0, len, 0, 0, 0, 0, name.len() as u32 + 1, 0] {
            self.bytes.extend(format!("{field:08x}").bytes());
        }
        for piece in [&[name.as_bytes(), b"\0"].concat()[..], contents] {
            self.bytes.extend_from_slice(piece);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
        Ok(())
    }

    /// The archive, in whole sectors so that it can be a disk too.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.add("TRAILER!!!", 0, b"")?;
        self.bytes.resize(self.bytes.len().next_multiple_of(512), 0);
        Ok(self.bytes)
    }
}

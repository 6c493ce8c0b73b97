//! Writes files so that a crash leaves the old or the new, and never a part.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hk_store::{Codec, sha256};

use crate::fault::Flaw;

pub const SECRET: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

/// Keys, checkpoints, tombstones and an archive's head are all far smaller.
const MAX_SMALL_BYTES: u64 = 1024 * 1024;

pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    replace_with(path, mode, |file| Ok(file.write_all(bytes)?))
}

pub(crate) fn replace_with(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let draft = path.with_added_extension(format!("{:016x}.part", getrandom::u64()?));
    let cannot = || format!("cannot write {}", path.display());
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&draft)
        .with_context(cannot)?;
    let written = write(&mut file).and_then(|()| {
        file.sync_all().and_then(|()| fs::rename(&draft, path)).with_context(cannot)
    });
    if written.is_err() {
        fs::remove_file(&draft).ok();
    }
    written?;
    sync_folder(path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new(".")))
}

pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|folder| folder.sync_all())
        .with_context(|| format!("cannot sync {}", path.display()))
}

pub(crate) fn read_small(path: &Path) -> Result<Vec<u8>> {
    read_optional(path)?
        .with_context(|| format!("cannot read {}: there is no such file", path.display()))
}

pub fn read_optional(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_SMALL_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    ensure!(bytes.len() as u64 <= MAX_SMALL_BYTES, "{} is past the limit of 1 MiB", path.display());
    Ok(Some(bytes))
}

/// Waits until no other process holds the lock at `path`. It lasts as long as the result.
pub fn lock(path: &Path) -> Result<File> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.and_then(|file| file.lock().map(|()| file))
        .with_context(|| format!("cannot lock {}", path.display()))
}

/// A small file's bytes: its magic, its version, its content, and the SHA-256 of those.
pub(crate) fn wrap(content: &impl Codec, magic: [u8; 3], version: u8) -> Vec<u8> {
    let bytes = [&magic[..], &[version], &content.encode()].concat();
    [&bytes[..], &sha256(&[&bytes])].concat()
}

/// Undoes [`wrap`]. Zeros may follow. `name` is for errors.
pub(crate) fn unwrap<T: Codec>(bytes: &[u8], magic: [u8; 3], version: u8, name: &str) -> Result<T> {
    let damaged = || Flaw::Damaged.at(format!("{name} does not match its checksum"));
    let (&found, mut rest) =
        bytes.strip_prefix(&magic).and_then(<[u8]>::split_first).ok_or_else(damaged)?;
    ensure!(
        found <= version,
        "{name} claims format version {found}: it needs a newer hkctl, or is damaged"
    );
    let content = T::take(&mut rest).map_err(|_| damaged())?;
    let padding = rest.strip_prefix(&sha256(&[&bytes[..bytes.len() - rest.len()]]));
    ensure!(padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0)), damaged());
    Ok(content)
}

/// Whether `bytes` are a file of this version, by their checksum, that claims another.
pub(crate) fn has_false_version<T: Codec>(bytes: &[u8], magic: [u8; 3], version: u8) -> bool {
    let claim = bytes.strip_prefix(&magic).and_then(<[u8]>::split_first);
    claim.filter(|(claimed, _)| **claimed != version).is_some_and(|(_, rest)| {
        unwrap::<T>(&[&magic[..], &[version], rest].concat(), magic, version, "").is_ok()
    })
}

//! Reads files within a limit, and writes them so that a crash leaves the old or the new one whole.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hk_store::{Codec, sha256};

use crate::fault::Flaw;

/// The mode of a file that only its owner may read.
pub const SECRET: u32 = 0o600;
/// The mode of a file that anyone may read.
pub const PUBLIC: u32 = 0o644;

/// Keys, checkpoints, tombstones and an archive's head are all far smaller.
const MAX_SMALL_MIB: u64 = 1;

/// Writes a file atomically and durably.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    replace_with(path, mode, |file| Ok(file.write_all(bytes)?))
}

/// Writes a file that the user named, which holds no secret.
///
/// A link, a pipe or a device is written through. Replacing `/dev/stdout` or `/dev/null` would
/// fail for most users, and would break the system for root.
pub fn write_output(path: &Path, bytes: &[u8]) -> Result<()> {
    match is_replaceable(path) {
        true => replace(path, bytes, PUBLIC),
        false => fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Whether `path` names a regular file itself, or nothing yet.
pub(crate) fn is_replaceable(path: &Path) -> bool {
    path.symlink_metadata().map_or(true, |found| found.is_file())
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

/// Makes a folder and its missing parents, closed to other users.
pub fn make_private_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make the folder {}", path.display()))
}

pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|folder| folder.sync_all())
        .with_context(|| format!("cannot sync {}", path.display()))
}

pub(crate) fn read_small(path: &Path) -> Result<Vec<u8>> {
    read_up_to(path, MAX_SMALL_MIB)
}

/// Reads a small file, or returns `None` if there is none.
pub fn read_optional(path: &Path) -> Result<Option<Vec<u8>>> {
    match read_up_to(path, MAX_SMALL_MIB) {
        Err(error) if error.downcast_ref().is_some_and(is_not_found) => Ok(None),
        read => read.map(Some),
    }
}

fn is_not_found(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

/// Reads a whole file, and refuses one that is over the limit without reading the rest.
pub fn read_up_to(path: &Path, mebibytes: u64) -> Result<Vec<u8>> {
    let (mut bytes, limit, name) = (Vec::new(), mebibytes << 20, path.display());
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= limit, "{name} is past the limit of {mebibytes} MiB");
    Ok(bytes)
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

/// Whether only the version byte is wrong: with `version` in its place, the checksum matches.
pub(crate) fn has_false_version<T: Codec>(bytes: &[u8], magic: [u8; 3], version: u8) -> bool {
    let claim = bytes.strip_prefix(&magic).and_then(<[u8]>::split_first);
    claim.filter(|(claimed, _)| **claimed != version).is_some_and(|(_, rest)| {
        unwrap::<T>(&[&magic[..], &[version], rest].concat(), magic, version, "").is_ok()
    })
}

/// A file's length, or 0 if it is missing.
pub(crate) fn file_len(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

/// Reads `len` bytes, with zeros for those that the file lacks. Verification then names the place,
/// and reads on past it.
pub(crate) fn read_or_zeros(path: &Path, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let read = File::open(path).and_then(|file| {
        let there = file.metadata()?.len().saturating_sub(offset).min(len as u64);
        file.read_exact_at(&mut bytes[..there as usize], offset)
    });
    match read {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_goes_through_a_link_and_leaves_it_in_place() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink(&target, &link).unwrap();
        write_output(&link, b"checkpoint").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"checkpoint");
    }

    #[test]
    fn a_small_file_may_be_missing_but_not_large() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        assert_eq!(read_optional(&path).unwrap(), None);
        File::create(&path).unwrap().set_len(1 << 20).unwrap();
        assert_eq!(read_optional(&path).unwrap().unwrap().len(), 1 << 20);
        File::create(&path).unwrap().set_len(1 << 40).unwrap();
        assert!(read_optional(&path).unwrap_err().to_string().ends_with("limit of 1 MiB"));
    }
}

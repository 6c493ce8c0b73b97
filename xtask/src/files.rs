//! File operations that name the file when they fail.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The folder's entries, sorted.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()));
    let mut paths = entries?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Every file below the folder, sorted.
pub fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in list(folder)? {
        if path.is_dir() {
            files.extend(walk(&path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

/// Makes the folder anew, so that it is empty, and returns it.
pub fn empty_folder(folder: PathBuf) -> Result<PathBuf> {
    let removed = if folder.exists() { fs::remove_dir_all(&folder) } else { Ok(()) };
    let made = removed.and_then(|()| fs::create_dir_all(&folder));
    made.with_context(|| format!("cannot empty {}", folder.display()))?;
    Ok(folder)
}

/// The path's last component, as text.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Replaces the file in one step, so that a reader sees all of the old or all of the new. A file
/// that has these contents already keeps its time, so that nothing is rebuilt because of it.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let write = || {
        let folder = path.parent().context("it is in no folder")?;
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.into_temp_path().persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// [`replace`]s `to` with a copy of `from`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, &read(from)?, from.metadata()?.permissions().mode())
}

/// Makes `to` hold a copy of every file below `from`.
pub fn mirror(from: &Path, to: &Path) -> Result<()> {
    walk(from)?.iter().try_for_each(|file| copy(file, &to.join(file.strip_prefix(from)?)))
}

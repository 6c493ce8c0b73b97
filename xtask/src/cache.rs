//! What is fetched or slow to make, kept outside the checkout and shared by every run.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files;

/// `$HK_CACHE`, or `hitchhiker` in the user's cache folder.
pub fn folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let preferred = variable("HK_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("hitchhiker")))
        .or_else(|| Some(variable("HOME")?.join(".cache/hitchhiker")));
    // The kernel's build system cannot work below a name with a space in it.
    if let Some(path) = preferred.filter(|path| !path.to_string_lossy().contains(' ')) {
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
        return Ok(path.canonicalize()?);
    }
    let user = user_id()?;
    let path = PathBuf::from(format!("/var/tmp/hitchhiker-{user}"));
    fs::create_dir_all(&path)?;
    ensure!(path.symlink_metadata()?.uid() == user, "{} is another user's", path.display());
    Ok(path)
}

pub fn user_id() -> Result<u32> {
    Ok(fs::metadata("/proc/self").context("this needs a Linux build machine")?.uid())
}

/// Waits until no other process or thread holds `name`, and holds it until the result is dropped.
pub fn lock(name: &str) -> Result<File> {
    let locks = folder()?.join("locks");
    fs::create_dir_all(&locks)?;
    let file = File::create(locks.join(name))?;
    file.lock()?;
    Ok(file)
}

/// Returns the cache's folder `name`. If there is none, `make` fills an empty one first; the
/// folder gets its name only when `make` has succeeded.
pub fn entry(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = folder()?.join(name);
    if path.exists() {
        return Ok(path);
    }
    let _lock = lock(name)?;
    if !path.exists() {
        let partial = files::empty_folder(folder()?.join(format!("{name}.partial")))?;
        make(&partial)?;
        fs::rename(&partial, &path)?;
    }
    Ok(path)
}

/// A name for an [`entry`] that changes whenever one of its inputs does.
pub fn name(kind: &str, inputs: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    format!("{kind}-{:016x}", hasher.finish())
}

//! How much of its heap `hkctl` has in use, by the sampling profiler of its allocator, mimalloc.
//!
//! Its resident memory would not show a leak. The allocator keeps tens of MiB that are free, and
//! takes more than a soak's length to settle on how many.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::files;

/// In the soak's folder.
const PROFILES: &str = "heap";
/// The profiler notes one allocation in about so many bytes.
const SAMPLE_BYTES: f64 = 16384.0;

/// Has the command write a profile every few seconds.
pub fn profile(command: &mut Command, folder: &Path) -> Result<()> {
    command.env("MIMALLOC_PROFILE", folder.join(PROFILES).join("hkctl.heap"));
    command.env("MIMALLOC_PROFILE_TIME_INTERVAL", "3");
    command.env("MIMALLOC_PROFILE_SAMPLE_RATE", SAMPLE_BYTES.to_string());
    Ok(fs::create_dir(folder.join(PROFILES))?)
}

/// The least that was in use since the last call, or `None` if there is no new profile.
pub fn least_kib(folder: &Path) -> Result<Option<u64>> {
    let mut profiles = files::list(&folder.join(PROFILES))?;
    // They are numbered, with more digits past 9999. The newest may be half written.
    profiles.sort_by_key(|path| path.as_os_str().len());
    profiles.pop();
    let take = |path| {
        let bytes = bytes_in_use(&String::from_utf8_lossy(&files::read(path)?));
        fs::remove_file(path)?;
        bytes.context("a heap profile is not in pprof's text format")
    };
    let all = profiles.iter().map(|path| take(path.as_path())).collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().min().map(|bytes| bytes / 1024))
}

/// After its heading, a profile has `OBJECTS: BYTES [...] @ STACK` for each place that allocates.
fn bytes_in_use(profile: &str) -> Option<u64> {
    let estimate = |line: &str| {
        let (objects, bytes) = line.split_once('[')?.0.split_once(':')?;
        let (objects, bytes): (f64, f64) =
            (objects.trim().parse().ok()?, bytes.trim().parse().ok()?);
        // A small object is less likely to be sampled, so it stands for more.
        let chance = 1.0 - (-bytes / objects / SAMPLE_BYTES).exp();
        Some(if bytes == 0.0 { 0 } else { (bytes / chance) as u64 })
    };
    let places = profile.strip_prefix("heap profile:")?.lines().skip(1);
    places.take_while(|line| line.contains("] @")).map(estimate).sum()
}

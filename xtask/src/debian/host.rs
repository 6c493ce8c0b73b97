//! Debian's programs for the build machine itself, run from the cache.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Apt, Suite, apt, host_architecture};
use crate::command::{Run, progress, tool};
use crate::{cache, files};

/// Unpacks these packages for the build machine's own architecture, for a program that a test
/// wants without its service. Returns the folder that has their `usr/`.
pub fn unpack_for_host(packages: &[&str]) -> Result<PathBuf> {
    cache::entry(&cache::name("host", packages), |folder| {
        let architecture = host_architecture()?;
        let names: Vec<_> = packages.iter().map(|name| format!("{name}:{architecture}")).collect();
        Apt::open()?.unpack(&Vec::from_iter(names.iter().map(String::as_str)), folder)
    })
}

/// For [`host_tool`]: ausearch, aureport and Laurel. Installing them would start a daemon.
pub const AUDIT_TOOLS: &[&str] = &["auditd", "laurel", "libaudit1", "libauparse0"];

/// A program out of packages that are [unpacked for the build machine](unpack_for_host).
pub fn host_tool(packages: &[&str], path: &str) -> Result<Command> {
    let root = unpack_for_host(packages)?;
    let mut command = Command::new(root.join(path));
    let libraries = root.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
    command.env("LD_LIBRARY_PATH", libraries).env("LC_ALL", "C");
    Ok(command)
}

/// Unpacks these packages for the build machine with all that they depend on, and returns the
/// folder that has their `usr/`. Its programs run as they are, with the suite's own libraries.
pub fn host_root(suite: Suite, packages: &[&str]) -> Result<PathBuf> {
    let name = cache::name(&format!("{}-host", suite.name()), packages);
    let finished = cache::folder()?.join(&name);
    cache::entry(&name, |folder| {
        progress(format_args!("Fetching {} from {}", packages.join(", "), suite.name()));
        let downloads = tempfile::tempdir_in(folder)?;
        Apt::of(suite)?.for_host()?.download_with_dependencies(packages, downloads.path())?;
        apt::extract(downloads.path(), folder)?;
        link_against(folder, &finished)
    })
}

/// Makes each program below `folder` take its dynamic loader and its libraries from `root`,
/// because a later suite's programs need a later C library than the build machine has.
pub(super) fn link_against(folder: &Path, root: &Path) -> Result<()> {
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let patchelf = unpack_for_host(&["patchelf"])?.join("usr/bin/patchelf");
    let mut find = tool("find");
    find.arg(folder).args(["-type", "f", "-perm", "-u=x", "!", "-name", "*.so*"]);
    for program in find.read()?.lines().filter(|file| is_elf(file)) {
        let query = |option| Command::new(&patchelf).args([option, program]).read();
        // A static program has no loader.
        let Ok(loader) = query("--print-interpreter") else { continue };
        let loader = libraries.join(files::name(Path::new(loader.trim())));
        let mut path = libraries.display().to_string();
        for own in query("--print-rpath")?.trim().split_terminator(':') {
            let prefix = if own.starts_with('/') { root } else { Path::new("") };
            path += &format!(":{}{own}", prefix.display());
        }
        // Unlike a RUNPATH, an RPATH also holds for the libraries that libraries need.
        Command::new(&patchelf).args(["--force-rpath", "--set-rpath", &path, program]).read()?;
        Command::new(&patchelf).arg("--set-interpreter").arg(loader).arg(program).read()?;
    }
    Ok(())
}

fn is_elf(file: &str) -> bool {
    let mut magic = [0; 4];
    File::open(file).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}

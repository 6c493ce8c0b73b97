//! U-Boot's source, for the boards and the configurations that Debian does not build.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, tool};
use crate::debian::{Apt, Suite};
use crate::{cache, files, tools};

/// Debian 13's, which has the fixes that the locked build asks for. Builds leave it unchanged.
pub fn source() -> Result<PathBuf> {
    tools::install(tools::TO_BUILD_U_BOOT)?;
    let unpack =
        |folder: &Path| Apt::of(Suite::Trixie)?.unpack_source("u-boot", &folder.join("source"));
    Ok(cache::entry("u-boot-source", unpack)?.join("source"))
}

/// Builds `u-boot.bin` below `scratch`. `changes` are the arguments of U-Boot's `scripts/config`.
pub(crate) fn build(
    source: &Path,
    defconfig: &str,
    changes: &[&str],
    scratch: &Path,
) -> Result<Vec<u8>> {
    const PROGRAM: &str = "u-boot.bin";
    let output = tempfile::tempdir_in(scratch)?;
    let make = |target: &str| {
        let mut make = tool("make");
        make.arg("-C").arg(source).arg(format!("O={}", output.path().display()));
        make.arg(format!("-j{}", std::thread::available_parallelism()?));
        // Python is needed only to pack a flash image.
        make.args(["-s", "CROSS_COMPILE=aarch64-linux-gnu-", "NO_PYTHON=1", target])
            .read()
            .map(drop)
    };
    make(defconfig)?;
    Command::new(source.join("scripts/config")).current_dir(&output).args(changes).run()?;
    ["olddefconfig", PROGRAM].into_iter().try_for_each(make)?;
    files::read(&output.path().join(PROGRAM))
}

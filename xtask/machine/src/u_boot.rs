//! U-Boot's source, for the boards and the configurations that Debian does not build.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::debian::{Apt, Suite};
use crate::{cache, tools};

/// Debian 13's, which has the fixes that the locked build asks for. Builds leave it unchanged.
pub fn source() -> Result<PathBuf> {
    tools::install(tools::TO_BUILD_U_BOOT)?;
    let unpack =
        |folder: &Path| Apt::of(Suite::Trixie)?.unpack_source("u-boot", &folder.join("source"));
    Ok(cache::entry("u-boot-source", unpack)?.join("source"))
}

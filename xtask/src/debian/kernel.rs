//! Debian's stock arm64 kernels, each with all that it takes to build a module for it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::{env, fmt, fs};

use anyhow::{Context, Result};

use super::{Apt, Suite, host, host_architecture};
use crate::command::{Run, progress, search_path, tool};
use crate::{cache, files};

/// One of Debian's kernels. The last two are flavours of Debian 13's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavour {
    /// Debian 12's Linux 6.12.
    #[default]
    Bookworm,
    /// Debian 13's.
    Trixie,
    /// The newest, from Debian 13's backports.
    Backports,
    /// With pages of 16 KiB.
    Pages16k,
    /// With `PREEMPT_RT`.
    RealTime,
}

impl Flavour {
    pub const ALL: [Self; 5] =
        [Self::Bookworm, Self::Trixie, Self::Backports, Self::Pages16k, Self::RealTime];

    /// In the environment, it names the kernel of every machine that chooses none itself.
    pub const VARIABLE: &str = "HK_KERNEL";

    /// The one that [`Self::VARIABLE`] names, or else the default.
    ///
    /// # Panics
    /// If the variable names no kernel, so that no test passes on one that was not meant.
    pub fn chosen() -> Self {
        let name = env::var_os(Self::VARIABLE).filter(|name| !name.is_empty());
        let chosen = name.map_or(Ok(Self::default()), |name| name.to_string_lossy().parse());
        chosen.unwrap_or_else(|error| panic!("{}: {error}", Self::VARIABLE))
    }

    /// Its name on the command line, its suite, and the metapackage of its image.
    fn names(self) -> (&'static str, Suite, &'static str) {
        match self {
            Self::Bookworm => ("bookworm", Suite::Bookworm, "linux-image-6.12-arm64"),
            Self::Trixie => ("trixie", Suite::Trixie, "linux-image-arm64"),
            Self::Backports => ("backports", Suite::TrixieBackports, "linux-image-arm64"),
            Self::Pages16k => ("16k", Suite::Trixie, "linux-image-arm64-16k"),
            Self::RealTime => ("rt", Suite::Trixie, "linux-image-rt-arm64"),
        }
    }

    /// A CPU model of QEMU's on which it runs. The Cortex-A72 has no 16 KiB translation granule.
    pub fn cpu_model(self) -> &'static str {
        if self == Self::Pages16k { "neoverse-n1" } else { "cortex-a72" }
    }

    /// Debian 13's compiler, and what its kernels' build tools need. Debian 12's are installed.
    fn toolchain(self) -> Result<Option<PathBuf>> {
        const PACKAGES: &[&str] = &["gcc-14-aarch64-linux-gnu", "libssl3t64", "pahole"];
        (self != Self::Bookworm).then(|| host::host_root(Suite::Trixie, PACKAGES)).transpose()
    }

    /// Its place in the cache.
    fn folder(self) -> Result<PathBuf> {
        let name = if self == Self::default() { "kernel".into() } else { format!("kernel-{self}") };
        Ok(cache::folder()?.join(name))
    }

    /// The kernel, which is fetched into the cache on first use.
    pub fn fetch(self) -> Result<Kernel> {
        let root = cache::entry(&files::name(&self.folder()?), |root| self.unpack(root))?;
        let releases = files::list(&root.join("lib/modules"))?;
        let release = files::name(releases.first().context("the kernel package has no modules")?);
        Ok(Kernel { flavour: self, root, release })
    }

    fn unpack(self, root: &Path) -> Result<()> {
        let (_, suite, metapackage) = self.names();
        let toolchain = self.toolchain()?;
        let apt = Apt::of(suite)?;
        // Newer lists may name a newer release, whose packages have other names.
        let release = apt.with_fresh_lists(|| {
            let needed = apt.dependencies(metapackage)?;
            let release = needed.iter().find_map(|name| name.strip_prefix("linux-image-"));
            let release = release.with_context(|| format!("{metapackage} names no kernel"))?;
            progress(format_args!("Fetching Linux {release}"));
            let packages = packages(&apt, release)?;
            apt.unpack(&Vec::from_iter(packages.iter().map(String::as_str)), root)?;
            Ok(release.to_owned())
        })?;

        if !root.join("lib").exists() {
            symlink("usr/lib", root.join("lib"))?;
        }
        // The package's own Makefile names the place where it would have been installed.
        let makefile = root.join(format!("usr/src/linux-headers-{release}/Makefile"));
        let text = fs::read_to_string(&makefile)?;
        fs::write(
            makefile,
            text.replace("/usr/src", &self.folder()?.join("usr/src").to_string_lossy()),
        )?;
        if let Some(toolchain) = toolchain {
            host::link_against(root, &toolchain)?;
        }
        tool("depmod").arg("--basedir").arg(root).arg(release).run()
    }
}

/// A release's image and headers, and the packages into which Debian has split them.
fn packages(apt: &Apt, release: &str) -> Result<Vec<String>> {
    let version = release.split('-').next().unwrap_or(release);
    let mut packages = vec![format!("linux-image-{release}"), format!("linux-headers-{release}")];
    for mut name in [apt.dependencies(&packages[0])?, apt.dependencies(&packages[1])?].concat() {
        if name.starts_with("linux-kbuild-") {
            name = format!("{name}:{}", host_architecture()?);
        }
        if name.contains(version) && !name.ends_with("-unsigned") && !packages.contains(&name) {
            packages.push(name);
        }
    }
    Ok(packages)
}

impl fmt::Display for Flavour {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.names().0)
    }
}

impl FromStr for Flavour {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let names = Self::ALL.map(|flavour| flavour.names().0).join(", ");
        let found = Self::ALL.into_iter().find(|flavour| flavour.names().0 == text);
        found.with_context(|| format!("the kernels are {names}"))
    }
}

/// A kernel in the cache.
pub struct Kernel {
    pub flavour: Flavour,
    root: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
}

impl Kernel {
    /// Fetches the [chosen](Flavour::chosen) kernel.
    pub fn fetch() -> Result<Self> {
        Flavour::chosen().fetch()
    }

    /// Debian's later packages keep with the modules what its earlier ones put at `earlier`.
    fn find(&self, earlier: &str, later: &str) -> PathBuf {
        let earlier = self.root.join(format!("{earlier}-{}", self.release));
        if earlier.exists() { earlier } else { self.modules().join(later) }
    }

    pub fn image(&self) -> PathBuf {
        self.find("boot/vmlinuz", "vmlinuz")
    }

    /// The options with which it was built.
    pub fn config(&self) -> PathBuf {
        self.find("boot/config", "config")
    }

    /// The device trees of the boards that Debian supports, in a folder for each vendor.
    pub fn device_trees(&self) -> PathBuf {
        self.find("usr/lib/linux-image", "dtb")
    }

    pub fn headers(&self) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{}", self.release))
    }

    pub fn modules(&self) -> PathBuf {
        self.root.join("lib/modules").join(&self.release)
    }

    /// `make` in the kernel's headers, with the compiler and the tools of the kernel's own suite.
    pub fn make(&self) -> Result<Command> {
        let mut make = tool("make");
        make.arg("-C").arg(self.headers());
        if let Some(toolchain) = self.flavour.toolchain()? {
            let folders = [vec![toolchain.join("usr/bin")], search_path()].concat();
            make.env("PATH", env::join_paths(folders)?);
        } else {
            make.arg("CC=aarch64-linux-gnu-gcc");
        }
        Ok(make)
    }

    /// Whether it has this module, loadable or built in.
    pub fn has_module(&self, module: &str) -> bool {
        self.load_order(&[module]).is_ok()
    }

    /// The files of these modules and of those that they need, in the order in which to load them.
    pub fn load_order(&self, modules: &[&str]) -> Result<Vec<PathBuf>> {
        let mut query = tool("modprobe");
        query.args(["--config=/dev/null", "--show-depends", "--set-version", &self.release]);
        let text = query.arg("--dirname").arg(&self.root).arg("--all").args(modules).read()?;
        let mut order = Vec::new();
        for path in text.lines().filter_map(|line| line.trim().strip_prefix("insmod ")) {
            if !order.iter().any(|known| known == Path::new(path)) {
                order.push(path.into());
            }
        }
        Ok(order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_is_found_by_its_own_name() {
        for flavour in Flavour::ALL {
            assert_eq!(flavour.to_string().parse::<Flavour>().unwrap(), flavour);
        }
        let error = "sid".parse::<Flavour>().unwrap_err().to_string();
        assert_eq!(error, "the kernels are bookworm, trixie, backports, 16k, rt");
    }
}

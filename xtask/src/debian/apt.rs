//! An apt state of our own for each suite, which leaves the build machine's alone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Suite, host_architecture, mirror, security_mirror};
use crate::command::{Run, progress, tool};
use crate::{cache, files};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A suite's apt state, held by one user at a time.
pub struct Apt {
    suite: Suite,
    /// The architecture of a package whose name gives none.
    architecture: String,
    state: PathBuf,
    _lock: File,
}

impl Apt {
    /// Debian 12's packages, for arm64.
    pub fn open() -> Result<Self> {
        Self::of(Suite::Bookworm)
    }

    /// The suite's packages, for arm64.
    pub fn of(suite: Suite) -> Result<Self> {
        let name = match suite {
            Suite::Bookworm => "apt".to_owned(),
            _ => format!("apt-{}", suite.name()),
        };
        let (_lock, state) = (cache::lock(&name)?, cache::folder()?.join(name));
        let apt = Self { suite, architecture: "arm64".into(), state, _lock };
        if !apt.state.join("pkgcache.bin").exists() {
            apt.update()?;
        }
        Ok(apt)
    }

    /// The same packages, for the build machine's architecture.
    pub fn for_host(self) -> Result<Self> {
        Ok(Self { architecture: host_architecture()?, ..self })
    }

    fn update(&self) -> Result<()> {
        progress(format_args!("Fetching the package lists of Debian's {}", self.suite.name()));
        ensure!(
            Path::new(KEYRING).exists(),
            "install debian-archive-keyring: {KEYRING} is missing"
        );
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(self.state.join(folder))?;
        }
        let base = self.suite.base().name();
        let mut archives =
            vec![format!("{} {base}", mirror()), format!("{} {base}-security", security_mirror())];
        if self.suite != self.suite.base() {
            archives.push(format!("{} {}", mirror(), self.suite.name()));
        }
        let lines = |archive| {
            ["deb", "deb-src"].map(|kind| format!("{kind} [signed-by={KEYRING}] {archive} main\n"))
        };
        let sources = String::from_iter(archives.iter().flat_map(lines));
        fs::write(self.state.join("sources.list"), sources)?;
        fs::write(self.state.join("status"), "")?;
        self.command("apt-get")?.args(["update", "--error-on=any"]).read().map(drop)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let state = self.state.display();
        let mut command = tool(program);
        for option in [
            format!("Dir::State={state}"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("Dir::Etc::SourceList={state}/sources.list"),
            format!("Dir::Etc::SourceParts={state}/none"),
            format!("APT::Architecture={}", self.architecture),
            format!("APT::Architectures=arm64,{}", host_architecture()?),
        ] {
            command.args(["-o", &option]);
        }
        for option in [
            "APT::Install-Recommends=false",
            "Dir::Cache::pkgcache=pkgcache.bin",
            "Acquire::Retries=3",
            "Acquire::Languages=none",
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false",
        ] {
            command.args(["-o", option]);
        }
        if self.suite != self.suite.base() {
            command.args(["-o", &format!("APT::Default-Release={}", self.suite.name())]);
        }
        command.env("LC_ALL", "C");
        Ok(command)
    }

    /// Tries once more with new package lists after a failure, since Debian removes superseded
    /// files from its mirrors.
    pub(super) fn with_fresh_lists<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|_| self.update().and_then(|()| attempt()))
    }

    /// The packages that `package` depends on, with every alternative.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let text = self.command("apt-cache")?.args(["depends", package]).read()?;
        let names = text.lines().filter_map(|line| Some(line.split_once("Depends: ")?.1));
        Ok(names.map(String::from).collect())
    }

    /// Puts just these packages' files in the folder.
    pub fn download(&self, packages: &[&str], folder: &Path) -> Result<()> {
        self.with_fresh_lists(|| {
            let mut download = self.command("apt-get")?;
            download.current_dir(folder).arg("download").args(packages).read().map(drop)
        })
    }

    /// Puts these packages' files in the folder, with those of all that they depend on.
    pub fn download_with_dependencies(&self, packages: &[&str], folder: &Path) -> Result<()> {
        fs::create_dir_all(folder.join("partial"))?;
        self.with_fresh_lists(|| {
            let mut install = self.command("apt-get")?;
            install.args(["-o", &format!("Dir::Cache::archives={}", folder.display())]);
            install.args(["install", "--download-only", "--yes"]).args(packages).read().map(drop)
        })
    }

    /// Unpacks a source package, with Debian's patches, as the new folder `tree`.
    pub fn unpack_source(&self, package: &str, tree: &Path) -> Result<()> {
        let folder = &tempfile::tempdir_in(&self.state)?;
        self.with_fresh_lists(|| {
            let mut source = self.command("apt-get")?;
            source.current_dir(folder).args([
                "source",
                "--download-only",
                "--only-source",
                package,
            ]);
            source.read().map(drop)
        })?;
        let is_description = |file: &PathBuf| files::name(file).ends_with(".dsc");
        let description = files::list(folder.path())?.into_iter().find(is_description);
        let mut unpack = tool("dpkg-source");
        unpack.args(["--no-copy", "--extract"]).arg(description.context("apt fetched no .dsc")?);
        unpack.arg(tree).read().map(drop)
    }

    /// Unpacks just these packages into the folder.
    pub fn unpack(&self, packages: &[&str], folder: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(&self.state)?;
        self.download(packages, downloads.path())?;
        extract(downloads.path(), folder)
    }
}

/// Unpacks each package file in `downloads` into the folder.
pub(super) fn extract(downloads: &Path, folder: &Path) -> Result<()> {
    let extract = |deb: PathBuf| tool("dpkg-deb").arg("--extract").arg(deb).arg(folder).run();
    let is_package = |file: &PathBuf| files::name(file).ends_with(".deb");
    files::list(downloads)?.into_iter().filter(is_package).try_for_each(extract)
}

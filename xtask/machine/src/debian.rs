//! Debian's arm64 packages, fetched through an apt state of our own and unpacked, never installed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, progress, tool};
use crate::{cache, files};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Where this machine's own apt gets the suite, if it does.
pub(crate) fn configured_mirror(suite: &str) -> Option<String> {
    let mut query = tool("apt-get");
    query.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
    query.args([&format!("Release: {suite}"), "Component: main"]);
    let mirrors = query.read().ok()?;
    // Third parties name their suites after Debian's too.
    let mut mirrors = mirrors.lines().filter(|mirror| mirror.contains("debian"));
    let first = mirrors.next()?;
    let is_whole = |mirror: &&str| mirror.trim_end_matches('/').ends_with("/debian");
    Some(std::iter::once(first).chain(mirrors).find(is_whole).unwrap_or(first).to_owned())
}

pub fn mirror() -> String {
    configured_mirror("bookworm").unwrap_or_else(|| "http://deb.debian.org/debian/".into())
}

pub fn security_mirror() -> String {
    let beside_main = || format!("{}-security/", mirror().trim_end_matches('/'));
    configured_mirror("bookworm-security").unwrap_or_else(beside_main)
}

/// Debian's name for the build machine's architecture.
pub fn host_architecture() -> Result<String> {
    Ok(tool("dpkg").arg("--print-architecture").read()?.trim().to_owned())
}

/// The private apt state, held by one user at a time.
pub struct Apt {
    state: PathBuf,
    _lock: File,
}

impl Apt {
    pub fn open() -> Result<Self> {
        let apt = Self { _lock: cache::lock("apt")?, state: cache::folder()?.join("apt") };
        if !apt.state.join("pkgcache.bin").exists() {
            apt.update()?;
        }
        Ok(apt)
    }

    fn update(&self) -> Result<()> {
        progress("Fetching Debian's arm64 package lists");
        ensure!(
            Path::new(KEYRING).exists(),
            "install debian-archive-keyring: {KEYRING} is missing"
        );
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(self.state.join(folder))?;
        }
        let (main, security) = (mirror(), security_mirror());
        let sources = format!(
            "deb [signed-by={KEYRING}] {main} bookworm main\n\
             deb [signed-by={KEYRING}] {security} bookworm-security main\n\
             deb-src [signed-by={KEYRING}] {main} bookworm main\n\
             deb-src [signed-by={KEYRING}] {security} bookworm-security main\n"
        );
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
            format!("APT::Architectures=arm64,{}", host_architecture()?),
        ] {
            command.args(["-o", &option]);
        }
        for option in [
            "APT::Architecture=arm64",
            "APT::Install-Recommends=false",
            "Dir::Cache::pkgcache=pkgcache.bin",
            "Acquire::Retries=3",
            "Acquire::Languages=none",
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false",
        ] {
            command.args(["-o", option]);
        }
        command.env("LC_ALL", "C");
        Ok(command)
    }

    /// Debian removes superseded files from its mirrors, so a failure may only mean old lists.
    fn with_fresh_lists(&self, attempt: impl Fn() -> Result<()>) -> Result<()> {
        attempt().or_else(|_| self.update().and_then(|()| attempt()))
    }

    /// The first package that `package` depends on: for a metapackage, the one that it stands for.
    pub fn resolve(&self, package: &str) -> Result<String> {
        let text = self.command("apt-cache")?.args(["depends", package]).read()?;
        let name = text.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(name.with_context(|| format!("{package} depends on nothing"))?.to_owned())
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
        let extract = |deb: &PathBuf| tool("dpkg-deb").arg("--extract").arg(deb).arg(folder).run();
        files::list(downloads.path())?.iter().try_for_each(extract)
    }
}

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

/// Debian's stock arm64 kernel, with all that it takes to build a module for it.
pub struct Kernel {
    root: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
}

impl Kernel {
    pub fn fetch() -> Result<Self> {
        let root = cache::entry("kernel", |root| {
            let apt = Apt::open()?;
            let image = apt.resolve("linux-image-6.12-arm64")?;
            progress(format_args!("Fetching {image}"));
            let version = image.trim_start_matches("linux-image-").trim_end_matches("-arm64");
            let headers = format!("linux-headers-{version}-arm64");
            let common = format!("linux-headers-{version}-common");
            let kbuild = format!("linux-kbuild-{version}:{}", host_architecture()?);
            apt.unpack(&[&image, &headers, &common, &kbuild], root)?;
            // The package's own Makefile names the place where it would have been installed.
            let makefile = format!("include $(CURDIR)/../{common}/Makefile\n");
            fs::write(root.join("usr/src").join(headers).join("Makefile"), makefile)?;
            tool("depmod").arg("--basedir").arg(root).arg(format!("{version}-arm64")).run()
        })?;
        let releases = files::list(&root.join("lib/modules"))?;
        let release = files::name(releases.first().context("the kernel package has no modules")?);
        Ok(Self { root, release })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn headers(&self) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{}", self.release))
    }

    pub fn modules(&self) -> PathBuf {
        self.root.join("lib/modules").join(&self.release)
    }

    /// The device trees of the boards that Debian supports, in a folder for each vendor.
    pub fn device_trees(&self) -> PathBuf {
        self.root.join(format!("usr/lib/linux-image-{}", self.release))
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

//! The build machine's own tools: finds them, and installs those that are missing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::command::{Run, cargo, find, progress, tool};
use crate::{cache, debian};

/// A Debian package, and a program or an absolute path that shows that it is installed.
pub type Package = (&'static str, &'static str);

/// What building and booting need.
pub const TO_BOOT: &[Package] = &[
    ("e2fsprogs", "mke2fs"),
    ("fakeroot", "fakeroot"),
    ("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
    ("kmod", "depmod"),
    ("libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/include/stdio.h"),
    ("make", "make"),
    ("pahole", "pahole"),
    ("u-boot-qemu", U_BOOT),
    ("u-boot-tools", "mkenvimage"),
    ("util-linux", "setpriv"),
    ("xz-utils", "xz"),
];

pub const TO_ASSEMBLE_ARM32: &[Package] =
    &[("binutils-arm-linux-gnueabihf", "arm-linux-gnueabihf-as")];

pub const TO_RELEASE: &[Package] = &[("lintian", "lintian")];

/// It carries a guest's connections to the external recorder.
pub const TO_LINK: &[Package] = &[("socat", "socat")];

pub const TO_BUILD_U_BOOT: &[Package] = &[
    ("bc", "bc"),
    ("bison", "bison"),
    ("dpkg-dev", "dpkg-source"),
    ("flex", "flex"),
    ("libssl-dev", "/usr/include/openssl/evp.h"),
    ("xxd", "xxd"),
];

/// What the lints, the tests and the benchmark need besides.
pub const TO_TEST: &[Package] = &[
    ("chromium", "chromium"),
    ("device-tree-compiler", "dtc"),
    ("efitools", "sign-efi-sig-list"),
    ("graphviz", "dot"),
    ("groff-base", "groff"),
    ("jq", "jq"),
    ("openssh-client", "ssh-agent"),
    ("openssl", "openssl"),
    ("python3-pip", "pip3"),
    ("sbsigntool", "sbverify"),
    ("shellcheck", "shellcheck"),
    ("swtpm", "swtpm"),
    ("time", "/usr/bin/time"),
];

pub const QEMU: &str = "qemu-system-aarch64";
pub const U_BOOT: &str = "/usr/lib/u-boot/qemu_arm64/u-boot.bin";

/// The first release whose `virt` machine has an SMMU with stage 2.
const OLDEST_QEMU: (u32, u32) = (9, 2);
const BPF_LINKER: &str = "0.10.4";
const CARGO_DENY: &str = "0.19.0";
/// For a program that never runs long enough to repay the time of optimising it.
const UNOPTIMISED: &[&str] = &["--debug", "--config", "profile.dev.debug=false"];
const BACKPORTS_LIST: &str = "/etc/apt/sources.list.d/hitchhiker-backports.list";

/// Installs QEMU and the packages, as far as they are missing.
pub fn install(packages: &[Package]) -> Result<()> {
    let _lock = cache::lock("install")?;
    let is_there = |sign: &str| find(sign).is_some();
    let missing = || packages.iter().filter(|(_, sign)| !is_there(sign)).map(|&(name, _)| name);
    let needs_qemu = !has_recent_qemu();
    let mut names: Vec<_> = missing().collect();
    names.extend(needs_qemu.then_some("qemu-system-arm (9.2 or later)"));
    if names.is_empty() {
        return Ok(());
    }
    let names = names.join(", ");
    ensure!(is_debian_12(), "install these, which go by Debian's names here: {names}");

    progress(format_args!("Installing with apt: {names}"));
    if needs_qemu && debian::configured_mirror("bookworm-backports").is_none() {
        progress(format_args!("Adding Debian's backports, for QEMU, in {BACKPORTS_LIST}"));
        let line = format!("deb {} bookworm-backports main", debian::mirror());
        as_root("sh")?.args(["-c", r#"echo "$1" > "$2""#, "sh", &line, BACKPORTS_LIST]).run()?;
    }
    // A third party's broken source must not stop us: the install says if Debian's is at fault.
    if let Err(error) = apt_get()?.arg("update").read() {
        eprintln!("warning: {error:#}");
    }
    let install = ["install", "--yes", "--no-install-recommends"];
    apt_get()?.args(install).args(missing()).read()?;
    if needs_qemu {
        apt_get()?.args(install).args(["-t", "bookworm-backports", "qemu-system-arm"]).read()?;
        ensure!(has_recent_qemu(), "the {QEMU} on the PATH is still older than 9.2");
    }
    Ok(())
}

fn is_debian_12() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "VERSION_CODENAME=bookworm")
}

fn has_recent_qemu() -> bool {
    let version = || {
        let banner = tool(QEMU).arg("--version").read().ok()?;
        let mut numbers = banner.split_whitespace().nth(3)?.split('.').map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    version().is_some_and(|version| version >= OLDEST_QEMU)
}

fn apt_get() -> Result<Command> {
    let mut command = as_root("env")?;
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    command.args(["-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=600"]);
    Ok(command)
}

pub fn as_root(program: &str) -> Result<Command> {
    if cache::user_id()? == 0 {
        return Ok(tool(program));
    }
    ensure!(find("sudo").is_some(), "installing packages needs root or sudo");
    let mut command = tool("sudo");
    command.arg(program);
    Ok(command)
}

/// The source of Rust's standard library, from which each Arm and BPF target's is built.
pub fn rust_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_checkout = |program: &str, arguments: &[&str]| {
        tool(program).current_dir(crate::root()).args(arguments).read()
    };
    let own = Path::new(in_checkout("rustc", &["--print", "sysroot"])?.trim()).join(LIBRARY);
    let banner = in_checkout("rustc", &["--version"])?;
    let version = banner.split_whitespace().nth(1).context("rustc gave no version")?;
    let name = format!("rust-src-{version}");
    if !own.exists() && !cache::folder()?.join(&name).exists() {
        progress("Installing Rust's library source");
        if let Err(error) = in_checkout("rustup", &["component", "add", "rust-src"]) {
            if find("micromamba").is_none() {
                bail!("{error:#}\nWithout rustup's rust-src, micromamba can fetch conda-forge's.");
            }
            progress("rustup cannot fetch it; taking conda-forge's rust-src");
        }
    }
    if own.exists() {
        return Ok(own);
    }
    Ok(conda_package(&name, &format!("rust-src={version}"))?.join(LIBRARY))
}

/// Installs one package of conda-forge, without its dependencies, as the cache's folder `name`.
pub fn conda_package(name: &str, package: &str) -> Result<PathBuf> {
    cache::entry(name, |prefix| {
        fs::remove_dir(prefix)?;
        let mut create = tool("micromamba");
        create.args(["create", "--yes", "--no-deps", "-c", "conda-forge", "--prefix"]).arg(prefix);
        create.arg(package).read().map(drop)
    })
}

/// Builds a crate's program into the cache, once, and returns its path. `flags` are `cargo install`'s.
pub fn cargo_program(name: &str, version: &str, flags: &[&str]) -> Result<PathBuf> {
    let prefix = cache::entry(&format!("{name}-{version}"), |prefix| {
        progress(format_args!("Building {name} {version}, once"));
        let mut install = cargo();
        install.args(["install", "--quiet", "--locked"]).args(flags).arg("--root").arg(prefix);
        install.arg(format!("{name}@{version}")).read().map(drop)
    })?;
    Ok(prefix.join("bin").join(name))
}

pub fn bpf_linker() -> Result<PathBuf> {
    cargo_program("bpf-linker", BPF_LINKER, UNOPTIMISED)
}

pub fn cargo_deny() -> Result<PathBuf> {
    // Building it takes minutes, but a user need not have micromamba.
    if find("micromamba").is_none() {
        return cargo_program("cargo-deny", CARGO_DENY, UNOPTIMISED);
    }
    let package = format!("cargo-deny={CARGO_DENY}");
    Ok(conda_package(&format!("cargo-deny-{CARGO_DENY}"), &package)?.join("bin/cargo-deny"))
}

/// Python with these packages from PyPI, between spaces.
pub fn python_with(requirements: &str) -> Result<Command> {
    let version = tool("python3").arg("--version").read()?;
    let name = format!("{requirements}-{}", version.trim()).replace(['=', ' '], "-");
    let packages = cache::entry(&name, |folder| {
        let mut pip = tool("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile"]).args(requirements.split(' '));
        pip.arg("--target").arg(folder).read().map(drop)
    })?;
    let mut python = tool("python3");
    python.env("PYTHONPATH", packages);
    Ok(python)
}

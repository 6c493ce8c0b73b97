//! The Rust parts that run in the guest. Each target's standard library is built from source,
//! which needs no download of a target and lets the monitor's be position-independent.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::Part;
use crate::command::{Run, cargo, tool};
use crate::{files, root, target, tools};

/// Rust's bare Arm targets split each unaligned access into bytes, for code that runs with the MMU
/// off. A target whose name ends so is the same without that rule, which no stable flag lifts.
const UNALIGNED: &str = "-unaligned";

#[derive(Clone, Copy)]
pub struct Cross {
    package: &'static str,
    /// The package's program, or none for its library.
    program: Option<&'static str>,
    /// One of rustc's targets, with [`UNALIGNED`] after it if the part may be built that way.
    triple: &'static str,
    /// Below `target/cross/`. With a folder each, the parts' flags never force a rebuild.
    folder: &'static str,
    library: &'static str,
    flags: &'static [&'static str],
    features: &'static str,
    /// Whether the part is the program's memory image, and not its ELF file.
    flat: bool,
}

const MONITOR: Cross = Cross {
    package: "hk-monitor",
    program: Some("hk-monitor"),
    triple: "aarch64-unknown-none-softfloat",
    folder: "monitor",
    library: "core,alloc",
    // The monitor must leave the SIMD registers alone, so its SHA-256 is the portable one.
    // UEFI reserves x18, where Linux keeps its shadow stack while it calls the loader's clock.
    flags: &["-Crelocation-model=pie", "--cfg", "sha2_backend=\"soft\"", "-Zfixed-x18"],
    features: "",
    flat: true,
};

const LOADER: Cross =
    Cross { package: "hk-loader", program: Some("hk-loader"), features: "el2", ..MONITOR };

const REALM: Cross = Cross { program: Some("hk-realm"), ..MONITOR };

const DAEMON: Cross = Cross {
    package: "hkd",
    program: Some("hkd"),
    features: "el1",
    triple: "aarch64-unknown-none-unaligned",
    folder: "daemon",
    flags: &["-Ctarget-feature=+aes,+sha2"],
    ..MONITOR
};

const PORTABLE_DAEMON: Cross = Cross { folder: "portable-daemon", flags: &[], ..DAEMON };

/// The flags are the kernel's own conventions. Without overflow checks, as in C, no sum can panic.
const RECORDER: Cross = Cross {
    package: "hk-recorder",
    program: None,
    triple: "aarch64-unknown-none-softfloat-unaligned",
    folder: "recorder",
    library: "core",
    flags: &[
        "-Zfixed-x18",
        "-Zbranch-protection=bti,pac-ret",
        "-Zfunction-sections=no",
        "-Cforce-frame-pointers=non-leaf",
        "-Crelocation-model=static",
        "-Coverflow-checks=off",
    ],
    flat: false,
    ..MONITOR
};

const PROBES: Cross = Cross {
    package: "hk-probes",
    program: Some("hk-probes"),
    triple: "bpfel-unknown-none",
    folder: "probes",
    library: "core",
    flags: &["--cfg=bpf_target_arch=\"aarch64\""],
    features: "",
    flat: false,
};

/// Static, because it starts from the initramfs.
const AGENT: Cross = Cross {
    package: "hk-agent",
    program: Some("hk-agent"),
    triple: "aarch64-unknown-linux-gnu",
    folder: "agent",
    library: "std,panic_abort",
    flags: &["-Ctarget-feature=+crt-static", "-Clinker=aarch64-linux-gnu-gcc", "-Cstrip=symbols"],
    ..PROBES
};

const HKCTL: Cross = Cross {
    package: "hkctl",
    program: Some("hkctl"),
    folder: "hkctl",
    library: "std,panic_unwind",
    flags: &["-Clinker=aarch64-linux-gnu-gcc", "-Cstrip=symbols"],
    ..AGENT
};

const EXTERNAL_RECORDER: Cross =
    Cross { package: "hitchhiker-recorder", program: Some("hitchhiker-recorder"), ..HKCTL };

impl Cross {
    /// The packages that do not build for the build machine.
    pub const BARE_PACKAGES: [&str; 3] = [MONITOR.package, RECORDER.package, PROBES.package];

    pub fn of(part: Part) -> Option<Self> {
        Some(match part {
            Part::Monitor => MONITOR,
            Part::RecordingMonitor => Self { features: "record", ..MONITOR },
            Part::RealmMonitor => REALM,
            Part::Daemon => DAEMON,
            Part::PortableDaemon => PORTABLE_DAEMON,
            Part::Recorder => RECORDER,
            Part::Probes => PROBES,
            Part::Agent => AGENT,
            Part::Arm64Hkctl => HKCTL,
            Part::Arm64ExternalRecorder => EXTERNAL_RECORDER,
            _ => return None,
        })
    }

    /// The loader that comes before this part in its file, if the part is a monitor.
    pub fn loader(&self) -> Option<Self> {
        let features = if self.features == "record" { "el2,record" } else { LOADER.features };
        (self.package == MONITOR.package).then_some(Self { features, ..LOADER })
    }

    fn target_folder(&self) -> PathBuf {
        target().join("cross").join(self.folder)
    }

    fn profile(&self) -> &'static str {
        // Link-time optimisation of all of `std` takes long, and gains these programs little.
        if self.triple == AGENT.triple { "release" } else { "firmware" }
    }

    /// The ELF file of the last build, or its archive.
    pub fn elf(&self) -> PathBuf {
        let name = self.program.unwrap_or("libhk_recorder.a");
        self.target_folder().join(self.triple).join(self.profile()).join(name)
    }

    /// `cargo build` or `cargo clippy`, for this part's target.
    pub fn cargo(&self, subcommand: &str) -> Result<Command> {
        let source = tools::rust_source()?;
        let mut flags: Vec<String> = self.flags.iter().map(|&flag| flag.into()).collect();
        // No path of the build machine gets into a part, so that builds repeat bit for bit.
        flags.push(format!("--remap-path-prefix={}=/rust", source.display()));
        let home = env::home_dir().unwrap_or_default().join(".cargo");
        let home = env::var_os("CARGO_HOME").map_or(home, PathBuf::from);
        flags.push(format!("--remap-path-prefix={}=/cargo", home.display()));
        if self.package == PROBES.package {
            flags.push(format!("-Clinker={}", tools::bpf_linker()?.display()));
        }

        let mut command = cargo();
        if let Some(base) = self.triple.strip_suffix(UNALIGNED) {
            let file = self.target_folder().join(format!("{}.json", self.triple));
            files::replace(&file, without_strict_alignment(base)?.as_bytes(), 0o644)?;
            command.env("RUST_TARGET_PATH", self.target_folder());
            flags.push("-Zunstable-options".into());
        }
        if self.triple.contains("softfloat") {
            // Rust's own `core` has NEON intrinsics that a later Rust will refuse on this target.
            // No part calls them, and each Rust comes with a `core` that it accepts.
            command.env("CARGO_FUTURE_INCOMPAT_REPORT_FREQUENCY", "never");
        }
        command.args([subcommand, "--package", self.package, "--features", self.features]);
        command.args(self.program.iter().flat_map(|program| ["--bin", program]));
        command.args(["--target", self.triple, "--profile", self.profile()]);
        command.arg(format!("-Zbuild-std={}", self.library));
        command.arg("--target-dir").arg(self.target_folder());
        command.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
        command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        if self.library == AGENT.library {
            command.env("CARGO_PROFILE_RELEASE_PANIC", "abort");
        }
        // Features that other packages ask for, such as `std`, must not reach this one.
        command.env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION");
        Ok(command)
    }

    pub(super) fn build(&self, out: &Path) -> Result<()> {
        // The builds of all monitors write the same loader, each with its own features.
        let _lock = crate::cache::lock(&crate::cache::name("build", self.target_folder()))?;
        if self.package == RECORDER.package {
            self.cargo("build")?.run()?;
            return files::copy(&extract_recorder(&self.elf())?, out);
        }
        if !self.flat {
            self.cargo("build")?.run()?;
            return files::copy(&self.elf(), out);
        }
        let mut whole = Vec::new();
        for program in self.loader().iter().chain([self]) {
            program.cargo("build")?.run()?;
            let (elf, image) = (program.elf(), program.elf().with_extension("bin"));
            tool("aarch64-linux-gnu-objcopy").arg("-Obinary").arg(elf).arg(&image).run()?;
            whole.extend(files::read(&image)?);
        }
        let image = self.elf().with_extension("bin");
        fs::write(&image, whole)?;
        files::copy(&image, out)
    }
}

/// The specification of one of rustc's targets, less the feature `strict-align`.
fn without_strict_alignment(triple: &str) -> Result<String> {
    let mut rustc = tool("rustc");
    rustc.current_dir(root()).env("RUSTC_BOOTSTRAP", "1").arg("-Zunstable-options");
    let specification = rustc.args(["--print", "target-spec-json", "--target", triple]).read()?;
    Ok(specification.replace(",+strict-align", ""))
}

/// Takes the crate's one object from its archive. The rest is Rust's `memcpy` and its kin, for
/// which the kernel has faster ones.
fn extract_recorder(archive: &Path) -> Result<PathBuf> {
    let ar = || tool("aarch64-linux-gnu-ar");
    let members = ar().arg("t").arg(archive).read()?;
    let member = members.lines().find(|name| name.starts_with("hk_recorder-"));
    let member = member.context("the archive lacks the recorder's object")?;
    let folder = archive.parent().context("the archive is in no folder")?;
    ar().current_dir(folder).arg("x").arg(archive).arg(member).run()?;
    let object = folder.join("recorder.o");
    // The kernel unwinds by frame pointers, and older linkers do not know the attributes.
    let mut copy = tool("aarch64-linux-gnu-objcopy");
    copy.args(["--remove-section=.eh_frame", "--remove-section=.ARM.attributes"]);
    copy.arg(folder.join(member)).arg(&object).run()?;
    let needed = tool("aarch64-linux-gnu-nm").arg("--undefined-only").arg(&object).read()?;
    ensure!(!needed.contains("a_path_can_panic"), "a path in {} can panic", object.display());
    Ok(object)
}

//! The release's files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, tool};
use crate::{Part, debian, files, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The parts of a boot image, which `hkctl image` puts together for each host.
const IMAGE_PARTS: [Part; 4] =
    [Part::Monitor, Part::RealmMonitor, Part::Daemon, Part::PortableDaemon];

/// Each shell, and where below `/usr/share` it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/hkctl"),
    ("zsh", "zsh/vendor-completions/_hkctl"),
    ("fish", "fish/vendor_completions.d/hkctl.fish"),
];

/// Writes every file of the release into the folder, which it empties first.
pub fn write(out: &Path) -> Result<()> {
    if out.exists() {
        fs::remove_dir_all(out)?;
    }
    fs::create_dir_all(out)?;
    for part in IMAGE_PARTS.into_iter().chain([Part::ReleaseHkctl]) {
        files::copy(&part.get()?, &out.join(files::name(&part.path())))?;
    }
    host_package(out)?;
    let architecture = debian::host_architecture()?;
    hkctl_package(out, &architecture, Part::ReleaseHkctl)?;
    recorder_package(out, Part::ReleaseExternalRecorder, &architecture)?;
    if architecture != "arm64" {
        hkctl_package(out, "arm64", Part::Arm64Hkctl)?;
        recorder_package(out, Part::Arm64ExternalRecorder, "arm64")?;
    }
    let names = Vec::from_iter(files::list(out)?.iter().map(|file| files::name(file)));
    let sums = tool("sha256sum").current_dir(out).args(names).read()?;
    Ok(fs::write(out.join("SHA256SUMS"), sums)?)
}

/// Writes the `.deb` for a recorded host into the folder.
pub fn host_package(out: &Path) -> Result<PathBuf> {
    let package = Package::new("hitchhiker", "arm64", "guest-patches/package")?;
    package.add("usr/sbin/hk-agent", &Part::Agent.get()?)?;
    package.add("usr/lib/hitchhiker/probes.o", &Part::Probes.get()?)?;
    let sources = files::list(&root().join("guest-patches/module"))?;
    for source in sources.into_iter().chain([Part::Recorder.get()?]) {
        package.add(&format!("usr/src/hitchhiker-{VERSION}/{}", files::name(&source)), &source)?;
    }
    package.finish(out)
}

/// Writes the external recorder's `.deb` into the folder.
pub fn recorder_package(out: &Path, program: Part, architecture: &str) -> Result<PathBuf> {
    let package = Package::new("hitchhiker-recorder", architecture, "hkd/recorder/package")?;
    package.add("usr/sbin/hitchhiker-recorder", &program.get()?)?;
    package.finish(out)
}

fn hkctl_package(out: &Path, architecture: &str, program: Part) -> Result<PathBuf> {
    let package = Package::new("hkctl", architecture, "hkctl/cli/package")?;
    let hkctl = Part::ReleaseHkctl.get()?;
    package.add("usr/bin/hkctl", &program.get()?)?;
    for part in IMAGE_PARTS {
        let part = part.get()?;
        package.add(&format!("usr/share/hitchhiker/{}", files::name(&part)), &part)?;
    }
    for kit in ["tf-a", "u-boot"] {
        for file in files::list(&root().join("boot").join(kit))? {
            package.add(&format!("usr/share/hitchhiker/{kit}/{}", files::name(&file)), &file)?;
        }
    }
    for rule in files::list(&root().join("hkctl/detect/rules"))? {
        package.add(&format!("usr/share/hitchhiker/rules/{}", files::name(&rule)), &rule)?;
    }
    let share = package.tree.path().join("usr/share");
    Command::new(&hkctl).args(["man", "--out"]).arg(share.join("man/man1")).read()?;
    for (shell, file) in COMPLETIONS {
        let script = Command::new(&hkctl).args(["completions", shell]).read()?;
        files::replace(&share.join(file), script.as_bytes(), 0o644)?;
    }
    package.finish(out)
}

struct Package {
    file_name: String,
    tree: tempfile::TempDir,
}

impl Package {
    /// Starts from a folder of the checkout, with `@VERSION@` and `@ARCHITECTURE@` filled in.
    fn new(name: &str, architecture: &str, skeleton: &str) -> Result<Self> {
        let file_name = format!("{name}_{VERSION}_{architecture}.deb");
        let package = Self { file_name, tree: tempfile::tempdir()? };
        let fill =
            |text: &str| text.replace("@VERSION@", VERSION).replace("@ARCHITECTURE@", architecture);
        let skeleton = root().join(skeleton);
        for file in files::walk(&skeleton)? {
            let to =
                package.tree.path().join(fill(&file.strip_prefix(&skeleton)?.to_string_lossy()));
            let mode = file.metadata()?.permissions().mode();
            files::replace(&to, fill(&fs::read_to_string(&file)?).as_bytes(), mode)?;
        }
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            package.add(&format!("usr/share/doc/{name}/{licence}"), &root().join(licence))?;
        }
        Ok(package)
    }

    fn add(&self, name: &str, from: &Path) -> Result<()> {
        files::copy(from, &self.tree.path().join(name))
    }

    fn finish(self, out: &Path) -> Result<PathBuf> {
        let (tree, deb) = (self.tree.path(), out.join(self.file_name));
        // Whatever the builder's umask was.
        tool("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree).run()?;
        tool("dpkg-deb").args(["--root-owner-group", "--build"]).arg(tree).arg(&deb).read()?;
        Ok(deb)
    }
}

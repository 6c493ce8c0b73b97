//! The release's files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::build::Cross;
use crate::command::{Run, progress, tool};
use crate::{Part, debian, files, root, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The text of the MIT licence follows it.
const COPYRIGHT: &str = "\
Hitchhiker is under the MIT licence below or, as you choose, under
/usr/share/common-licenses/Apache-2.0. Its kernel module and eBPF probes are
under the MIT licence or /usr/share/common-licenses/GPL-2.

";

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
    files::empty_folder(out.into())?;
    for part in IMAGE_PARTS {
        files::copy(&part.get()?, &out.join(files::name(&part.path())))?;
    }
    copy_program(Part::ReleaseHkctl, &out.join("hkctl"))?;
    let architecture = debian::host_architecture()?;
    let mut packages = vec![
        host_package(out)?,
        hkctl_package(out, Part::ReleaseHkctl, &architecture)?,
        recorder_package(out, Part::ReleaseExternalRecorder, &architecture)?,
    ];
    if architecture != "arm64" {
        packages.push(hkctl_package(out, Part::Arm64Hkctl, "arm64")?);
        packages.push(recorder_package(out, Part::Arm64ExternalRecorder, "arm64")?);
    }
    tools::install(tools::TO_RELEASE)?;
    progress("Checking the packages with lintian");
    tool("lintian").args(["--allow-root", "--fail-on", "error"]).args(packages).read()?;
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
    copy_program(program, &package.tree.path().join("usr/sbin/hitchhiker-recorder"))?;
    package.finish(out)
}

/// Writes the administrator's `.deb` into the folder.
pub fn hkctl_package(out: &Path, program: Part, architecture: &str) -> Result<PathBuf> {
    let package = Package::new("hkctl", architecture, "hkctl/cli/package")?;
    let hkctl = Part::ReleaseHkctl.get()?;
    copy_program(program, &package.tree.path().join("usr/bin/hkctl"))?;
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
    compress(&files::list(&share.join("man/man1"))?)?;
    for (shell, file) in COMPLETIONS {
        let script = Command::new(&hkctl).args(["completions", shell]).read()?;
        files::replace(&share.join(file), script.as_bytes(), 0o644)?;
    }
    package.finish(out)
}

/// A program for the build machine has its symbols until now, for profilers.
fn copy_program(program: Part, to: &Path) -> Result<()> {
    files::copy(&program.get()?, to)?;
    if Cross::of(program).is_none() {
        tool("strip").arg(to).run()?;
    }
    Ok(())
}

/// Replaces each file with `FILE.gz`, as Debian's policy asks of documents.
fn compress(files: &[PathBuf]) -> Result<()> {
    tool("gzip").args(["--best", "--no-name"]).args(files).run()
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
        let documents = package.tree.path().join("usr/share/doc").join(name);
        let copyright = [COPYRIGHT.as_bytes(), &files::read(&root().join("LICENSE-MIT"))?].concat();
        files::replace(&documents.join("copyright"), &copyright, 0o644)?;
        files::copy(&root().join("CHANGELOG.md"), &documents.join("changelog"))?;
        compress(&[documents.join("changelog")])?;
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

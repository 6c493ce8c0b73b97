//! The locked U-Boot and the images that it starts, made as `docs/install.md` says.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xtask::command::{Run, tool};
pub use xtask::u_boot::source;
use xtask::{Machine, cache, files, qemu, root};

use crate::Host;

/// U-Boot without its control device tree.
pub const PROGRAM: &str = "u-boot-nodtb.bin";

/// One of the files that the `hkctl` package has for building a loader.
pub fn kit(name: &str) -> PathBuf {
    root().join("boot/u-boot").join(name)
}

/// An administrator's key for signing boot images.
pub fn new_key(path: PathBuf) -> Result<PathBuf> {
    tool("openssl").args(["genrsa", "-out"]).arg(&path).arg("3072").read()?;
    Ok(path)
}

/// The machine's image, as a FIT signed with this key. It replaces the one before.
pub fn sign(machine: &Machine, key: &Path) -> Result<PathBuf> {
    let fit = machine.state.join("hitchhiker.fit");
    machine.image_command()?.arg("--key").arg(key).arg("--out").arg(&fit).read()?;
    Ok(fit)
}

/// The device tree that QEMU makes for these arguments.
pub fn device_tree(board: &str, arguments: &[&str], out: &Path) -> Result<()> {
    let board = format!("{board},dumpdtb={}", qemu::quote(out));
    qemu::bare().args(["-machine", &board]).args(arguments).read().map(drop)
}

/// A locked U-Boot for the host, which trusts the key that signed this FIT.
pub fn locked(host: &Host, key: &Path, fit: &Path) -> Result<PathBuf> {
    let tree = host.state.join("control.dtb");
    let memory = host.memory_mib.to_string();
    let board = "virt,virtualization=on,gic-version=3";
    device_tree(board, &["-cpu", &host.cpu_model, "-m", &memory], &tree)?;
    tool("sh").arg(kit("lock.sh")).args([key, fit, &tree]).read()?;
    Ok(host.write("u-boot.bin", [files::read(&program()?)?, files::read(&tree)?].concat()))
}

/// Runs `build.sh` for one of the kit's boards, up to this target of `make`.
pub fn build(
    source: &Path,
    defconfig: &str,
    board: &str,
    output: &Path,
    target: &str,
) -> Result<()> {
    let mut build = tool("sh");
    build.arg(kit("build.sh")).arg(source).arg(defconfig).arg(kit(&format!("{board}.env")));
    // Python is needed only to pack a flash image.
    build.arg(output).args(["NO_PYTHON=1", target]).read().map(drop)
}

/// U-Boot without its control device tree, kept in the cache.
fn program() -> Result<PathBuf> {
    let inputs = ["build.sh", "locked.config", "locked.env", "qemu.env"];
    let inputs = inputs.map(|name| files::read(&kit(name)).ok());
    let built = cache::entry(&cache::name("u-boot", inputs), |folder| {
        let output = tempfile::tempdir_in(folder)?;
        build(&source()?, "qemu_arm64_defconfig", "qemu", output.path(), PROGRAM)?;
        files::copy(&output.path().join(PROGRAM), &folder.join(PROGRAM))
    })?;
    Ok(built.join(PROGRAM))
}

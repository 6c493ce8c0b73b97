//! The kernel modules, built against Debian's headers with every warning an error.

use std::path::Path;
use std::thread::available_parallelism;

use anyhow::Result;

use crate::command::{Run, tool};
use crate::debian::Kernel;
use crate::{cache, files, root};

/// Its headers are used by the test module too.
const PRODUCT: &str = "guest-patches/module";

/// Builds the checkout's folder `source`, which makes a module with the same name as `out`.
pub fn build(source: &str, out: &Path) -> Result<()> {
    let kernel = Kernel::fetch()?;
    // Kbuild writes beside its sources and cannot take a space in their path, so it gets a copy.
    let name = cache::name("kbuild", (root(), source, &kernel.release));
    let _lock = cache::lock(&name)?;
    let copy = cache::folder()?.join(name);
    for folder in [PRODUCT, source] {
        files::mirror(&root().join(folder), &copy.join(folder))?;
    }
    let folder = copy.join(source);
    let mut make = tool("make");
    make.args(["--silent", "--jobs", &available_parallelism()?.to_string()]);
    make.arg("-C").arg(kernel.headers()).arg(format!("M={}", folder.display()));
    make.args(["W=1", "KCFLAGS=-Werror", "CC=aarch64-linux-gnu-gcc", "modules"]).run()?;

    // BTF stays. DWARF would only slow the boot, which hashes the initramfs.
    let (module, stripped) = (folder.join(files::name(out)), folder.join("stripped"));
    tool("aarch64-linux-gnu-objcopy").arg("--strip-debug").arg(module).arg(&stripped).run()?;
    files::copy(&stripped, out)
}

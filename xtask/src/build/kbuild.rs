//! The kernel modules, built against Debian's headers with every warning an error.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::available_parallelism;

use anyhow::Result;

use super::NO_BUILD;
use crate::command::{Run, tool};
use crate::debian::Flavour;
use crate::{Part, cache, files, root, target, tools};

const PRODUCT: &str = "guest-patches/module";

impl Part {
    /// Like [`Self::get`], for a guest with this kernel. Only the modules differ by kernel.
    pub fn get_for(self, kernel: Flavour) -> Result<PathBuf> {
        static FRESH: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        let source = match self {
            Self::Module if kernel != Flavour::default() => PRODUCT,
            Self::Hostile if kernel != Flavour::default() => "tests/hostile",
            _ => return self.get(),
        };
        let out = target().join(format!("parts/{kernel}/{}", files::name(&self.path())));
        let mut fresh = FRESH.lock().unwrap_or_else(|poison| poison.into_inner());
        // A list of names speaks only of the default kernel's modules.
        let is_trusted = env::var(NO_BUILD).is_ok_and(|names| names == "1") && out.exists();
        if !(fresh.contains(&out) || is_trusted) {
            tools::install(tools::TO_BOOT)?;
            build_for(kernel, source, &out)?;
            fresh.push(out.clone());
        }
        Ok(out)
    }
}

/// Builds the checkout's folder `source`, which makes a module with the same name as `out`.
pub fn build(source: &str, out: &Path) -> Result<()> {
    build_for(Flavour::default(), source, out)
}

fn build_for(kernel: Flavour, source: &str, out: &Path) -> Result<()> {
    let kernel = kernel.fetch()?;
    // Kbuild writes beside its sources and cannot take a space in their path, so it gets a copy.
    let name = cache::name("kbuild", (root(), source, &kernel.release));
    let _lock = cache::lock(&name)?;
    let copy = cache::folder()?.join(name);
    files::mirror(&root().join(source), &copy.join(source))?;
    let folder = copy.join(source);
    if source == PRODUCT {
        Part::Recorder.build()?;
        let object = Part::Recorder.path();
        files::copy(&object, &folder.join(files::name(&object)))?;
    }
    let mut make = kernel.make()?;
    make.args(["--silent", "--jobs", &available_parallelism()?.to_string()]);
    make.arg(format!("M={}", folder.display()));
    make.args(["W=1", "KCFLAGS=-Werror", "modules"]).run()?;

    // BTF stays. DWARF would only slow the boot, which hashes the initramfs.
    let (module, stripped) = (folder.join(files::name(out)), folder.join("stripped"));
    tool("aarch64-linux-gnu-objcopy").arg("--strip-debug").arg(module).arg(&stripped).run()?;
    files::copy(&stripped, out)
}

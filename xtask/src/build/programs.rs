//! The guest's small programs, in C and in 32-bit Arm's assembly language.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::command::{Run, tool};
use crate::{cache, files, root, tools};

const SOURCES: [&str; 2] = ["xtask/guest", "tests/guest"];

pub fn build(out: &Path) -> Result<()> {
    fs::create_dir_all(out)?;
    let mut sources = Vec::new();
    for folder in SOURCES {
        sources.extend(files::list(&root().join(folder))?);
    }
    let is_header = |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "h");
    let headers = sources.iter().filter(is_header).map(|path| files::read(path));
    let headers = headers.collect::<Result<Vec<_>>>()?;
    let mut programs = Vec::new();
    for source in &sources {
        let file = files::name(source);
        let Some(name) = file.strip_suffix(".c") else { continue };
        let program = out.join(name);
        // It goes by content, since a checkout or a copied folder gives files any dates.
        let inputs = (files::read(source)?, &headers, include_str!("programs.rs"));
        let built = cache::entry(&cache::name(&format!("program-{name}"), inputs), |folder| {
            compile(source, &folder.join(name))
        })?;
        files::copy(&built.join(name), &program)?;
        programs.push(program);
    }
    let stale = files::list(out)?.into_iter().filter(|path| !programs.contains(path));
    Ok(stale.into_iter().try_for_each(fs::remove_file)?)
}

/// The alignment suits the largest pages of any kernel that a guest runs.
fn compile(source: &Path, program: &Path) -> Result<()> {
    let mut gcc = tool("aarch64-linux-gnu-gcc");
    gcc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-s", "-zmax-page-size=16384"]);
    gcc.arg(source).arg("-o").arg(program).run()
}

/// Builds a file of the checkout for 32-bit Arm.
pub fn assemble(source: &str, out: &Path) -> Result<()> {
    tools::install(tools::TO_ASSEMBLE_ARM32)?;
    let scratch = tempfile::tempdir()?;
    let [object, program] = ["object", "program"].map(|name| scratch.path().join(name));
    tool("arm-linux-gnueabihf-as").arg(root().join(source)).arg("-o").arg(&object).run()?;
    tool("arm-linux-gnueabihf-ld").arg(&object).arg("-o").arg(&program).run()?;
    files::copy(&program, out)
}

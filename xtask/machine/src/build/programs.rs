//! The guest's small programs: `NAME.c` for arm64, and `NAME.arm.S` for 32-bit Arm.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use crate::command::{Run, tool};
use crate::{files, root};

const SOURCES: [&str; 2] = ["xtask/machine/guest", "tests/guest"];

pub fn build(out: &Path) -> Result<()> {
    fs::create_dir_all(out)?;
    let mut sources = Vec::new();
    for folder in SOURCES {
        sources.extend(files::list(&root().join(folder))?);
    }
    let is_header = |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "h");
    let newest_header = sources.iter().filter(is_header).map(|path| modified(path)).max().flatten();
    let scratch = tempfile::tempdir()?;
    let mut programs = Vec::new();
    for source in &sources {
        let file = files::name(source);
        let Some(name) = file.strip_suffix(".c").or(file.strip_suffix(".arm.S")) else { continue };
        let program = out.join(name);
        if modified(&program) < modified(source).max(newest_header) {
            let built = scratch.path().join(name);
            if file.ends_with(".c") { compile(source, &built) } else { assemble(source, &built) }?;
            files::copy(&built, &program)?;
            fs::File::open(&program)?.set_modified(SystemTime::now())?;
        }
        programs.push(program);
    }
    let stale = files::list(out)?.into_iter().filter(|path| !programs.contains(path));
    Ok(stale.into_iter().try_for_each(fs::remove_file)?)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// The alignment suits the largest pages of any kernel that a guest runs.
fn compile(source: &Path, program: &Path) -> Result<()> {
    let mut gcc = tool("aarch64-linux-gnu-gcc");
    gcc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-s", "-zmax-page-size=16384"]);
    gcc.arg(source).arg("-o").arg(program).run()
}

fn assemble(source: &Path, program: &Path) -> Result<()> {
    let object = program.with_extension("o");
    tool("arm-linux-gnueabihf-as").arg(source).arg("-o").arg(&object).run()?;
    tool("arm-linux-gnueabihf-ld").arg(&object).arg("-o").arg(program).run()
}

//! `cargo xtask tcb`: how much code has to be trusted.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::build::Cross;
use xtask::command::{Run, tool};
use xtask::{Part, files, root, tools};

use crate::artifacts;

/// The most own lines and bytes of code that a program may have.
const BUDGETS: [(&str, usize, usize); 2] =
    [("monitor", 8000, 192 * 1024), ("loader", 10_000, 384 * 1024)];

const MODULE_C_LINES: usize = 1200;

#[derive(Default)]
struct Size {
    /// Of every workspace crate that is linked in, less blanks, comments and tests.
    own_lines: usize,
    /// Counted alike, in the files of other crates that were compiled. Rust's library is left out.
    dependency_lines: usize,
    /// In the own lines.
    unsafe_blocks: usize,
    code_bytes: usize,
}

pub fn run(as_json: bool) -> Result<()> {
    let sizes = [
        ("monitor", measure("monitor")?),
        ("loader", measure("loader")?),
        ("daemon", measure("daemon")?),
        ("module", measure("recorder")?),
    ];
    let c_lines = module_c_lines()?;
    if as_json {
        let object =
            |(name, Size { own_lines, dependency_lines, unsafe_blocks, code_bytes }): (&str, _)| {
                let fields = json!({
                    "own_lines": own_lines,
                    "dependency_lines": dependency_lines,
                    "unsafe_blocks": unsafe_blocks,
                    "code_bytes": code_bytes,
                });
                (name.to_owned(), fields)
            };
        let mut all = Value::Object(sizes.into_iter().map(object).collect());
        all["module"]["c_lines"] = c_lines.into();
        println!("{all:#}");
        return Ok(());
    }
    println!("         own lines  dependency lines  unsafe blocks  code bytes");
    for (name, Size { own_lines, dependency_lines, unsafe_blocks, code_bytes }) in sizes {
        println!(
            "{name:<8}{own_lines:>10}{dependency_lines:>18}{unsafe_blocks:>15}{code_bytes:>12}"
        );
    }
    for (name, lines, bytes) in BUDGETS {
        println!("The {name}'s budget is {lines} own lines and {bytes} bytes.");
    }
    println!(
        "The module also has {c_lines} lines of C, and a budget of {MODULE_C_LINES} for them."
    );
    Ok(())
}

pub fn check_budgets() -> Result<()> {
    for (name, lines, bytes) in BUDGETS {
        let Size { own_lines, code_bytes, .. } = measure(name)?;
        ensure!(own_lines <= lines, "the {name} has {own_lines} lines, over {lines}");
        ensure!(code_bytes <= bytes, "the {name} has {code_bytes} bytes of code, over {bytes}");
    }
    let c_lines = module_c_lines()?;
    ensure!(
        c_lines <= MODULE_C_LINES,
        "the module has {c_lines} lines of C, over {MODULE_C_LINES}"
    );
    Ok(())
}

/// Its sources and its header, less blanks and comments.
fn module_c_lines() -> Result<usize> {
    let sources = files::list(&root().join("guest-patches/module"))?;
    let sources =
        sources.iter().filter(|file| file.extension().is_some_and(|end| end == "c" || end == "h"));
    sources.map(|file| Ok(code_lines(&fs::read_to_string(file)?).len())).sum()
}

fn measure(name: &str) -> Result<Size> {
    tools::install(tools::TO_BOOT)?;
    let cross = match name {
        "loader" => Cross::of(Part::Monitor).and_then(|monitor| monitor.loader()),
        part => Cross::of(part.parse()?),
    };
    let cross = cross.context("the part is not Rust for the guest")?;
    let (elf, library) = (cross.elf(), tools::rust_source()?);
    let deps = elf.with_file_name("deps");
    let mut size = Size::default();
    for artifact in artifacts::build(cross.cargo("build")?)? {
        // Build scripts and macros, which run on the build machine, are in another folder.
        let output = match artifact.files.first() {
            Some(file) if *file == elf => original(&elf, &deps)?,
            Some(file) if file.starts_with(&deps) => file.clone(),
            _ => continue,
        };
        if artifact.package.canonicalize()?.starts_with(library.canonicalize()?) {
            continue;
        }
        for source in sources(&output)? {
            let text = fs::read_to_string(root().join(&source))?;
            let lines = code_lines(&text);
            // Cargo names the workspace's files from its root, and all others in full.
            if source.is_relative() {
                size.own_lines += lines.len();
                size.unsafe_blocks += lines.concat().matches("unsafe {").count();
            } else {
                size.dependency_lines += lines.len();
            }
        }
    }
    size.code_bytes = code_bytes(&if name == "recorder" { Part::Recorder.get()? } else { elf })?;
    Ok(size)
}

/// The compiler's own output, to which cargo's is a link.
fn original(elf: &Path, deps: &Path) -> Result<PathBuf> {
    let inode = |path: &Path| path.metadata().map(|metadata| metadata.ino()).ok();
    let file = files::list(deps)?.into_iter().find(|file| inode(file) == inode(elf));
    file.with_context(|| format!("{} has no original in {}", elf.display(), deps.display()))
}

/// The Rust and assembly files that the compiler read to make this output.
fn sources(output: &Path) -> Result<BTreeSet<PathBuf>> {
    let name = files::name(output);
    let name = if output.extension().is_some() { &name["lib".len()..] } else { &name };
    let rules = fs::read_to_string(output.with_file_name(name).with_extension("d"))?;
    let paths = rules.lines().filter_map(|line| line.strip_suffix(':'));
    let paths = paths.filter(|path| [".rs", ".S", ".s"].iter().any(|end| path.ends_with(end)));
    Ok(paths.map(|path| path.replace("\\ ", " ").into()).collect())
}

/// Relies on rustfmt's layout: an item ends with a line as deep as its first.
fn code_lines(text: &str) -> Vec<&str> {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let mut lines = text.lines();
    let mut code = Vec::new();
    while let Some(line) = lines.next() {
        let words = line.trim();
        if words == "#[cfg(test)]" {
            lines.find(|next| depth(next) == depth(line) && next.ends_with([';', '}', ',']));
        } else if words.starts_with("/*") && !words.contains("*/") {
            lines.find(|next| next.contains("*/"));
        } else {
            let is_comment =
                words.starts_with("//") || words.starts_with("/*") && words.ends_with("*/");
            code.extend((!words.is_empty() && !is_comment).then_some(line));
        }
    }
    code
}

fn code_bytes(elf: &Path) -> Result<usize> {
    let table =
        tool("aarch64-linux-gnu-objdump").args(["--section-headers", "--wide"]).arg(elf).read()?;
    let size = |line: &str| usize::from_str_radix(line.split_whitespace().nth(2)?, 16).ok();
    Ok(table.lines().filter(|line| line.ends_with("CODE")).filter_map(size).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blanks_comments_and_tests_are_not_code() {
        let text = "//! Doc.\n\nfn a() {\n    /* one\n       two */\n    b(); // why\n}\n\
                    #[cfg(test)]\nmod fake;\n#[cfg(test)]\nmod tests {\n    fn t() {\n    }\n}\nfn c() {}\n";
        assert_eq!(code_lines(text), ["fn a() {", "    b(); // why", "}", "fn c() {}"]);
    }
}

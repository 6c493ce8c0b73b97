//! What a cargo build made, from its JSON messages.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;

pub struct Artifact {
    /// The target's name, such as a library's or an integration test's.
    pub name: String,
    /// The folder of its package.
    pub package: PathBuf,
    pub is_test: bool,
    pub executable: Option<PathBuf>,
    pub files: Vec<PathBuf>,
}

/// Runs the build, with its progress and diagnostics shown as usual.
pub fn build(mut cargo: Command) -> Result<Vec<Artifact>> {
    cargo.arg("--message-format=json-render-diagnostics");
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let messages = String::from_utf8(output.stdout)?;
    Ok(messages.lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Artifact> {
    let message: Value = serde_json::from_str(line).ok()?;
    let path = |value: &Value| value.as_str().map(PathBuf::from);
    Some(Artifact {
        name: message["target"]["name"].as_str()?.into(),
        package: path(&message["manifest_path"])?.parent()?.into(),
        is_test: message["profile"]["test"].as_bool()?,
        executable: path(&message["executable"]),
        files: message["filenames"].as_array()?.iter().filter_map(path).collect(),
    })
}

//! Makes a policy from a good run, or from a root file system.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hk_event::text::escaped;
use hk_event::{Event, Name, Origin};
use sha2::{Digest, Sha256};

use crate::attest::calls::{ALWAYS_ALLOWED, Threads};
use crate::attest::code;
use crate::attest::policy::{MEASUREMENTS, Policy};

/// What a running system mounts there is no part of its root.
const NOT_FILES: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

pub struct Learner {
    policy: Policy,
    threads: Threads,
}

impl Learner {
    /// Adds to `policy`, and learns the calls of `programs` and of those that it has.
    pub fn new(mut policy: Policy, programs: &[String]) -> Self {
        for program in programs {
            policy.programs.entry(program.clone()).or_default();
        }
        Self { policy, threads: Threads::default() }
    }

    pub fn observe(&mut self, event: &Event) {
        let policy = &mut self.policy;
        if event.origin == Origin::Monitor && event.name == Name::Boot {
            for name in MEASUREMENTS {
                policy.boot.entry(name.into()).or_default().extend(code::measurement(event, name));
            }
        }
        for code in code::of(event).into_iter().filter(|code| !code.in_memory) {
            if let Some(digest) = code.sha256 {
                policy.code.entry(code.name).or_default().insert(digest);
            }
        }
        let Some(step) = self.threads.step(event, |exe| policy.programs.contains_key(exe)) else {
            return;
        };
        let program = policy.programs.entry(step.program).or_default();
        program.children.extend(step.child);
        if let Some(earlier) = step.after {
            program.after.entry(earlier).or_default().insert(step.call.clone());
        }
        if !ALWAYS_ALLOWED.contains(&step.call.as_str()) {
            program.calls.insert(step.call);
        }
    }

    /// Lists every program, library, script and module below `root`. Links are not followed.
    pub fn scan(&mut self, root: &Path) -> Result<()> {
        let mut folders = vec![(root.to_owned(), String::new())];
        while let Some((folder, inside)) = folders.pop() {
            let cannot_read = |path: &Path| format!("cannot read {}", path.display());
            for entry in fs::read_dir(&folder).with_context(|| cannot_read(&folder))? {
                let entry = entry?;
                let (path, kind) = (entry.path(), entry.file_type()?);
                let name = format!("{inside}/{}", escaped(entry.file_name().as_encoded_bytes()));
                if kind.is_dir() && !NOT_FILES.contains(&name.as_str()) {
                    folders.push((path, name));
                } else if kind.is_file()
                    && let Some(digest) =
                        digest_if_code(&path, &name).with_context(|| cannot_read(&path))?
                {
                    self.policy.code.entry(name).or_default().insert(digest);
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Policy> {
        ensure!(
            !self.policy.code.is_empty(),
            "no code was found: is capture.hashes off, or the selection empty?"
        );
        for (path, program) in &self.policy.programs {
            ensure!(
                !program.calls.is_empty(),
                "{path} made no call: name it as the `exe` field of its records does"
            );
        }
        Ok(self.policy)
    }
}

fn digest_if_code(path: &Path, name: &str) -> io::Result<Option<String>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.by_ref().take(4).read_to_end(&mut bytes)?;
    let is_packed_module =
        [".ko.xz", ".ko.zst", ".ko.gz"].iter().any(|ending| name.ends_with(ending));
    if !(bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"#!") || is_packed_module) {
        return Ok(None);
    }
    let mut hash = Sha256::new();
    while !bytes.is_empty() {
        hash.update(&bytes);
        bytes.clear();
        file.by_ref().take(1 << 20).read_to_end(&mut bytes)?;
    }
    Ok(Some(hex::encode(hash.finalize())))
}

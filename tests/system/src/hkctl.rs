//! Runs `hkctl`, and reads its JSON records.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::ops::Deref;
use std::process::{Command, Stdio};
use std::{fmt, thread};

use serde_json::Value;

use crate::must;

/// A command line of `hkctl`, not yet run.
pub struct Hkctl(pub Command);

/// What a run of `hkctl` printed, and how it ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Hkctl {
    pub fn new(words: &[&str]) -> Self {
        Self(must(xtask::hkctl())).args(words)
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.0.arg(word);
        self
    }

    pub fn args(mut self, words: &[&str]) -> Self {
        self.0.args(words);
        self
    }

    /// Runs to the end, whatever the exit status.
    #[track_caller]
    pub fn run(mut self) -> Ran {
        let output = must(self.0.stdin(Stdio::null()).output());
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let Some(status) = output.status.code() else {
            panic!("{:?} ended by {}:\n{stderr}", self.0, output.status)
        };
        Ran { status, stdout: must(String::from_utf8(output.stdout)), stderr }
    }

    /// Runs it, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    /// Runs it, and asserts that it ends with this status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Ran {
        let command = format!("{:?}", self.0);
        let ran = self.run();
        assert_eq!(ran.status, status, "{command}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    /// Streams the output of a run that must succeed.
    #[track_caller]
    pub fn for_each_line(mut self, mut visit: impl FnMut(&str)) {
        self.0.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = must(self.0.spawn());
        let stderr = child.stderr.take().unwrap();
        let errors = thread::spawn(|| io::read_to_string(stderr));
        for line in BufReader::with_capacity(1 << 16, child.stdout.take().unwrap()).lines() {
            visit(&must(line));
        }
        let (status, errors) = (must(child.wait()), must(errors.join().unwrap()));
        assert!(status.success(), "{:?} failed ({status}):\n{errors}", self.0);
    }
}

/// One line of `hkctl log --format json`. `record["pid"] == 7` and `record["kind"] == "gap"` work.
#[derive(Clone, PartialEq)]
pub struct Record(pub Value);

impl Record {
    #[track_caller]
    pub fn parse(line: &str) -> Self {
        Self(serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
    }

    /// The field's text, or nothing if it is absent.
    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    /// Whether it has all of the pattern's fields. A `null` stands for an absent field.
    pub fn matches(&self, pattern: &Value) -> bool {
        pattern.as_object().unwrap().iter().all(|(name, value)| self.0[name] == *value)
    }

    /// A field that must be a whole number.
    #[track_caller]
    pub fn number(&self, field: &str) -> i64 {
        self.0[field].as_i64().unwrap_or_else(|| panic!("no number `{field}` in {self:?}"))
    }
}

impl Deref for Record {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.0)
    }
}

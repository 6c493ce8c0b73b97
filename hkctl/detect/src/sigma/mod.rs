//! Sigma rules over events. `docs/detect.md` lists the log sources and their fields.

mod programs;
mod rule;
mod source;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use hk_event::Event;
use hk_event::search::Budget;
use rustc_hash::FxHashMap;

use programs::Programs;
pub use rule::Rule;
use source::{ALL_TEXT, Record, Value};

/// For all rules together. What a rule took before it was refused counts, since it took time too.
const MAX_MEBIBYTES: usize = 256;

/// A rule that cannot run.
#[derive(Debug)]
pub struct Skipped {
    pub file: PathBuf,
    pub title: Option<String>,
    pub cause: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = self.title.as_ref().map(|title| format!(" ({title})")).unwrap_or_default();
        write!(f, "{}{title}: {}", self.file.display(), self.cause)
    }
}

/// The rules that run, and those that cannot.
#[derive(Default)]
pub struct Rules {
    /// Those of one source are together, so that they share its records.
    runnable: Vec<Rule>,
    pub skipped: Vec<Skipped>,
    spent: usize,
}

impl Rules {
    /// Adds a file, or every `.yml` and `.yaml` file below a folder.
    pub fn load(&mut self, path: &Path) -> io::Result<()> {
        if !fs::metadata(path)?.is_dir() {
            match hk_settings::text::read(path) {
                Ok(text) => self.add(path, &text)?,
                Err(error) => self.skip(path, None, error.to_string()),
            }
            return Ok(());
        }
        let entries = fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.path()));
        for entry in entries.collect::<io::Result<BTreeSet<_>>>()? {
            let is_hidden =
                entry.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
            let extension = entry.extension().unwrap_or_default().to_ascii_lowercase();
            let is_folder = fs::symlink_metadata(&entry)?.is_dir();
            if is_hidden || !(is_folder || extension == "yml" || extension == "yaml") {
                continue;
            }
            // Reading a pipe would wait for ever, and a link to a folder can make a loop.
            match is_folder || entry.is_file() {
                true => self.load(&entry)?,
                false => self.skip(&entry, None, "it is not a regular file".into()),
            }
        }
        Ok(())
    }

    /// Adds each document of a file's text. It fails only if there are too many rules in all.
    pub fn add(&mut self, file: &Path, text: &str) -> io::Result<()> {
        let documents = documents(text).unwrap_or_else(|cause| {
            self.skip(file, None, cause);
            Vec::new()
        });
        for document in documents.iter().filter(|document| !document.is_null()) {
            let mut budget = Budget::default();
            match Rule::new(document, &mut budget) {
                Ok(rule) => {
                    let place = self.runnable.partition_point(|other| other.source <= rule.source);
                    self.runnable.insert(place, rule);
                }
                Err(cause) => self.skip(file, document["title"].as_str(), cause),
            }
            self.spent += budget.spent();
            if self.spent > MAX_MEBIBYTES << 20 {
                let cause = format!("the rules take over {MAX_MEBIBYTES} MiB once compiled");
                return Err(io::Error::other(cause));
            }
        }
        Ok(())
    }

    pub fn runnable(&self) -> &[Rule] {
        &self.runnable
    }

    fn skip(&mut self, file: &Path, title: Option<&str>, cause: String) {
        self.skipped.push(Skipped { file: file.into(), title: title.map(String::from), cause });
    }
}

/// The limits count what aliases expand to.
fn documents(text: &str) -> Result<Vec<serde_norway::Value>, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 64,
            max_aliases: 10_000,
            max_documents: 10_000,
            max_nodes: 250_000,
            max_total_scalar_bytes: 4 << 20,
            enforce_alias_anchor_ratio: false,
        },
        // In a rule, `no`, `0755` and `1_000` are text to look for.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        lowercase_radix_prefixes_only: true,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| format!("not valid YAML, or past a limit: {error}"))
}

/// Runs rules over one host's events.
pub struct Detector<'r> {
    by_source: Vec<&'r [Rule]>,
    programs: Programs,
    /// What each pending call has matched already.
    pending: FxHashMap<(u64, u32, u64), Vec<&'r Rule>>,
}

impl<'r> Detector<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        let by_source = rules.runnable.chunk_by(|a, b| a.source == b.source).collect();
        Self { by_source, programs: Programs::default(), pending: FxHashMap::default() }
    }

    /// The rules that the event matches. Show it every event, in order.
    pub fn check(&mut self, event: &Event) -> Vec<&'r Rule> {
        self.programs.observe(event);
        let mut matched = Vec::new();
        for rules in &self.by_source {
            let records = rules[0].source.records(event, &self.programs);
            let records: Vec<_> = records.into_iter().map(for_sigma).collect();
            let matches =
                |rule: &&Rule| records.iter().any(|record| rule.detection.is_match(record));
            matched.extend(rules.iter().filter(matches));
        }
        // A pending call may never return, so it is judged now, and again with its result.
        if let Some(call) = &event.call {
            let key = (event.boot, event.tid, call.id);
            let told = self.pending.remove(&key).unwrap_or_default();
            matched.retain(|&rule| !told.iter().any(|&other| std::ptr::eq(rule, other)));
            if call.pending && !matched.is_empty() {
                self.pending.insert(key, matched.clone());
            }
        }
        matched
    }
}

fn for_sigma(Record(fields): Record) -> sigma_rust::Event {
    let mut record = sigma_rust::Event::new();
    let mut all_text = String::new();
    for (name, value) in fields {
        match value {
            Value::Number(number) => record.insert(name, number),
            Value::Text(text) => {
                all_text.extend([&text, " "]);
                record.insert(name, text);
            }
        }
    }
    if record.get(ALL_TEXT).is_none() {
        record.insert(ALL_TEXT, all_text);
    }
    record
}

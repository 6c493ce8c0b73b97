//! Reads files of rules, correlations, filters and placeholders, and links them to each other.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hk_event::search::{Budget, Logic};
use hk_settings::text::suggestion;
use serde_norway::Value;

use crate::sigma::correlation::Correlation;
use crate::sigma::detection::{Compiler, Detection, Placeholders, scalar, scalars};
use crate::sigma::index::Index;
use crate::sigma::operand::Operands;
use crate::sigma::source::LogSource;
use crate::sigma::{Level, Rule, Rules, Skipped};

/// The memory limit for all rules together. A refused rule counts too, since it took time.
const MAX_MEBIBYTES: usize = 256;
/// The memory that the smallest rule takes.
const RULE_BYTES: usize = 4096;
/// The memory that a node of YAML takes.
const NODE_BYTES: usize = 128;
/// The longest chain of correlations that count correlations.
const MAX_CHAIN: usize = 16;

macro_rules! files {
    ($($name:literal),+) => {
        [$((concat!("built-in ", $name, ".yml"), include_str!(concat!("../../rules/", $name, ".yml")))),+]
    };
}

const PLACEHOLDERS: [(&str, &str); 1] = files!("placeholders");
const BUILTIN: [(&str, &str); 11] = files!(
    "accounts",
    "containers",
    "credentials",
    "evasion",
    "execution",
    "kernel",
    "network",
    "persistence",
    "privilege",
    "recorder",
    "services"
);

struct Document {
    file: PathBuf,
    yaml: Value,
    /// It is from a file of exceptions, in which any mistake is an error and nothing is skipped.
    is_exception: bool,
}

impl Document {
    fn skipped(&self, cause: String) -> Skipped {
        Skipped { file: self.file.clone(), title: scalar(&self.yaml["title"]), cause }
    }
}

/// Gathers rules' files, and then compiles them together.
#[derive(Default)]
pub struct Loader {
    documents: Vec<Document>,
    skipped: Vec<Skipped>,
    spent: usize,
}

impl Loader {
    /// Adds the rules that come with `hkctl`.
    pub fn add_builtin(&mut self) {
        for (name, text) in BUILTIN {
            self.parse(Path::new(name), text);
        }
    }

    /// Adds a file, or every `.yml` and `.yaml` file below a folder.
    pub fn load(&mut self, path: &Path) -> io::Result<()> {
        if !fs::metadata(path)?.is_dir() {
            match hk_settings::text::read(path) {
                Ok(text) => self.add(path, &text)?,
                Err(error) => self.skip(path, error.to_string()),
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
                false => self.skip(&entry, "it is not a regular file".into()),
            }
        }
        Ok(())
    }

    /// Like [`Self::load`], for filters and placeholders, of which each must be usable.
    pub fn load_exceptions(&mut self, path: &Path) -> io::Result<()> {
        let (documents, skipped) = (self.documents.len(), self.skipped.len());
        self.load(path)?;
        self.documents[documents..].iter_mut().for_each(|document| document.is_exception = true);
        self.skipped.get(skipped).map_or(Ok(()), |first| Err(io::Error::other(first.to_string())))
    }

    /// Adds each document of a file's text. It fails only if there are too many rules in all.
    pub fn add(&mut self, file: &Path, text: &str) -> io::Result<()> {
        self.parse(file, text);
        spend(&mut self.spent, 0).map_err(io::Error::other)
    }

    fn parse(&mut self, file: &Path, text: &str) {
        match documents(text) {
            Ok(all) => {
                for yaml in all.into_iter().filter(|yaml| !yaml.is_null()) {
                    self.spent += memory_bytes(&yaml);
                    self.documents.push(Document { file: file.into(), yaml, is_exception: false });
                }
            }
            Err(cause) => self.skip(file, cause),
        }
    }

    fn skip(&mut self, file: &Path, cause: String) {
        self.skipped.push(Skipped { file: file.into(), title: None, cause });
    }

    /// Compiles the rules. It fails if they are too large in all, or if an exception cannot be
    /// used.
    pub fn finish(mut self) -> Result<Rules, String> {
        PLACEHOLDERS.into_iter().for_each(|(name, text)| self.parse(Path::new(name), text));
        let Self { documents, skipped, spent } = self;
        let mut linker = Linker { skipped, spent, ..Linker::default() };
        let has = |key| move |document: &&Document| document.yaml.get(key).is_some();
        let (lists, rest): (Vec<_>, Vec<_>) = documents.iter().partition(has("vars"));
        let (filters, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(has("filter"));
        if let Some(other) = rest.iter().find(|document| document.is_exception) {
            return Err(other
                .skipped("an exception needs a `filter` or `vars`".into())
                .to_string());
        }
        let (correlations, rules): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(has("correlation"));
        linker.each(lists, Linker::placeholders)?;
        linker.each(rules, Linker::rule)?;
        linker.correlations(correlations)?;
        linker.each(filters, Linker::filter)?;
        linker.finish()
    }
}

impl Rules {
    /// The rules that come with `hkctl`.
    pub fn builtin() -> Self {
        let mut loader = Loader::default();
        loader.add_builtin();
        loader.finish().expect("a test has compiled the built-in rules")
    }
}

fn spend(spent: &mut usize, bytes: usize) -> Result<(), String> {
    *spent += bytes;
    match *spent > MAX_MEBIBYTES << 20 {
        true => Err(format!("the rules take over {MAX_MEBIBYTES} MiB once compiled")),
        false => Ok(()),
    }
}

/// Roughly, the memory that a document takes.
fn memory_bytes(yaml: &Value) -> usize {
    NODE_BYTES
        + match yaml {
            Value::String(text) => text.len(),
            Value::Sequence(items) => items.iter().map(memory_bytes).sum(),
            Value::Mapping(members) => {
                members.iter().map(|(k, v)| memory_bytes(k) + memory_bytes(v)).sum()
            }
            _ => 0,
        }
}

/// Parses a file's YAML documents. The limits count what aliases expand to.
fn documents(text: &str) -> Result<Vec<Value>, String> {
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

#[derive(Default)]
struct Linker {
    placeholders: Placeholders,
    operands: Operands,
    rules: Vec<Rule>,
    /// The detection of each rule that has one. Those rules come first, and correlations follow.
    detections: Vec<(LogSource, Detection)>,
    correlations: Vec<Correlation>,
    /// For each rule, the rules with a detection that it counts, directly or not, or else itself.
    leaves: Vec<BTreeSet<usize>>,
    /// Rules that raise alerts though a correlation counts them.
    generated: BTreeSet<usize>,
    skipped: Vec<Skipped>,
    spent: usize,
}

type Step = fn(&mut Linker, &Value, &mut Budget) -> Result<(), String>;

impl Linker {
    fn each(&mut self, documents: Vec<&Document>, step: Step) -> Result<(), String> {
        for document in documents {
            let mut budget = Budget::default();
            match step(self, &document.yaml, &mut budget) {
                Err(cause) if document.is_exception => {
                    return Err(document.skipped(cause).to_string());
                }
                Err(cause) => self.skipped.push(document.skipped(cause)),
                Ok(()) => {}
            }
            spend(&mut self.spent, RULE_BYTES + budget.spent())?;
        }
        Ok(())
    }

    /// Reads `vars`. Values for a known name are added to its list.
    fn placeholders(&mut self, yaml: &Value, _: &mut Budget) -> Result<(), String> {
        for (name, values) in yaml["vars"].as_mapping().ok_or("`vars` is not a map of lists")? {
            let list = self.placeholders.entry(scalar(name).unwrap_or_default()).or_default();
            let known: BTreeSet<_> = list.iter().cloned().collect();
            list.extend(scalars(values).into_iter().filter(|value| !known.contains(value)));
        }
        Ok(())
    }

    fn compiler<'a>(&'a mut self, source: &'a LogSource, budget: &'a mut Budget) -> Compiler<'a> {
        Compiler { source, placeholders: &self.placeholders, operands: &mut self.operands, budget }
    }

    fn rule(&mut self, yaml: &Value, budget: &mut Budget) -> Result<(), String> {
        let rule = rule_header(yaml)?;
        let source = LogSource::new(yaml.get("logsource").ok_or("it has no logsource")?)?;
        let section = yaml["detection"].as_mapping().ok_or("it has no detection")?;
        let detection = self.compiler(&source, budget).detection(section, "")?;
        self.leaves.push([self.rules.len()].into());
        self.rules.push(rule);
        self.detections.push((source, detection));
        Ok(())
    }

    /// The number of the rule with this id, name or title. The last one counts, so that a user's
    /// correlation finds the user's own rule.
    fn find(&self, reference: &str) -> Result<usize, String> {
        self.rules.iter().rposition(|rule| rule.is_called(reference)).ok_or_else(|| {
            let known = self.rules.iter().map(|rule| rule.name.as_deref().unwrap_or(&rule.title));
            format!("no rule that runs is called {reference:?}{}", suggestion(reference, known))
        })
    }

    /// Links each correlation after all that it counts, so a loop of them is never linked.
    fn correlations(&mut self, mut waiting: Vec<&Document>) -> Result<(), String> {
        for _ in 0..MAX_CHAIN {
            let is_ready = |document: &&Document| {
                scalars(&document.yaml["correlation"]["rules"])
                    .iter()
                    .all(|reference| self.rules.iter().any(|rule| rule.is_called(reference)))
            };
            let ready;
            (ready, waiting) = waiting.into_iter().partition(is_ready);
            self.each(ready, Self::correlation)?;
        }
        for document in waiting {
            let references = scalars(&document.yaml["correlation"]["rules"]);
            let cause = references.iter().find_map(|reference| self.find(reference).err());
            let too_long = || format!("correlations are chained past the limit of {MAX_CHAIN}");
            self.skipped.push(document.skipped(cause.unwrap_or_else(too_long)));
        }
        Ok(())
    }

    fn correlation(&mut self, yaml: &Value, _: &mut Budget) -> Result<(), String> {
        let (rule, mut correlation) = (rule_header(yaml)?, Correlation::new(yaml)?);
        let (mut counted, mut kept) = (Vec::new(), Vec::new());
        for input in &correlation.inputs {
            let number = self.find(&input.reference)?;
            counted.push(number);
            for &leaf in &self.leaves[number] {
                for name in input.group_by.iter().chain(&input.measured) {
                    let operand = self.detections[leaf].0.operand(name);
                    let operand = operand
                        .map_err(|cause| format!("for {:?}, {cause}", self.rules[leaf].title))?;
                    kept.push((leaf, (name.clone(), self.operands.slot(operand))));
                }
            }
        }
        for (leaf, field) in kept {
            if !self.rules[leaf].kept.contains(&field) {
                self.rules[leaf].kept.push(field);
            }
        }
        for (input, &number) in counted.iter().enumerate() {
            self.rules[number].counted_by.push((self.correlations.len(), input));
            self.generated.extend(correlation.generates.then_some(number));
        }
        correlation.rule = self.rules.len();
        self.leaves.push(counted.iter().flat_map(|&number| self.leaves[number].clone()).collect());
        self.rules.push(rule);
        self.correlations.push(correlation);
        Ok(())
    }

    /// A filter on a correlation applies to the rules that it counts.
    fn filter(&mut self, yaml: &Value, budget: &mut Budget) -> Result<(), String> {
        let section = yaml["filter"].as_mapping().ok_or("its `filter` is not a map")?;
        let references = scalars(&yaml["filter"]["rules"]);
        let named_source = yaml.get("logsource").map(LogSource::new).transpose()?;
        let is_for_all = references == ["any"];
        let mut targets = BTreeSet::new();
        if is_for_all {
            targets.extend(0..self.detections.len());
        } else {
            for reference in &references {
                targets.extend(&self.leaves[self.find(reference)?]);
            }
        }
        if references.is_empty() {
            return Err("it names no `rules`; write `any` for all".into());
        }
        // The product alone names no source here, though in a rule it means applications' lines.
        let names_source =
            ["category", "service"].iter().any(|key| yaml["logsource"].get(key).is_some());
        let shared = match named_source.filter(|_| names_source) {
            Some(source) if is_for_all => {
                targets.retain(|&rule| self.detections[rule].0.sources == source.sources);
                Some(source)
            }
            _ => is_for_all.then(LogSource::all_but_auditd),
        };
        let shared = shared
            .map(|source| self.compiler(&source, budget).detection(section, "rules"))
            .transpose()?;
        let mut filtered = Vec::new();
        for rule in targets {
            let (source, detection) = self.detections[rule].clone();
            let exception = match &shared {
                Some(shared) => shared.clone(),
                None => self.compiler(&source, budget).detection(section, "rules")?,
            };
            budget.spend(memory_bytes(&yaml["filter"]))?;
            filtered.push((rule, Logic::joined(true, [detection, exception.negated()])));
        }
        filtered.into_iter().for_each(|(rule, detection)| self.detections[rule].1 = detection);
        Ok(())
    }

    fn finish(mut self) -> Result<Rules, String> {
        for (number, rule) in self.rules.iter_mut().enumerate() {
            rule.raises_alerts = rule.counted_by.is_empty() || self.generated.contains(&number);
        }
        let detections = self.detections.iter().enumerate();
        let detections =
            detections.map(|(rule, (source, detection))| (rule, &source.sources[..], detection));
        let index = Index::new(self.operands.all, detections)?;
        Ok(Rules {
            rules: self.rules,
            correlations: self.correlations,
            index,
            skipped: self.skipped,
        })
    }
}

/// What any rule says about itself.
fn rule_header(yaml: &Value) -> Result<Rule, String> {
    Ok(Rule {
        title: scalar(&yaml["title"]).ok_or("it has no title")?,
        id: scalar(&yaml["id"]),
        name: scalar(&yaml["name"]),
        description: scalar(&yaml["description"]),
        level: scalar(&yaml["level"]).map_or(Ok(Level::Medium), |level| level.parse())?,
        tags: scalars(&yaml["tags"]),
        raises_alerts: true,
        counted_by: Vec::new(),
        kept: Vec::new(),
    })
}

//! Replays events against a policy.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use hk_event::text::{escaped, kernel_change, summary};
use hk_event::{Event, Field, Kind, Name, Origin};
use serde::{Deserialize, Serialize};

use crate::attest::calls::{ALWAYS_ALLOWED, Step, Threads};
use crate::attest::code::{self, Code};
use crate::attest::finding::{Check, Finding};
use crate::attest::flow::{Binaries, Stacks};
use crate::attest::policy::{MEASUREMENTS, Policy};

/// Past this many, findings are only counted: the verdict is clear by then.
const MAX_FINDINGS: usize = 1000;

/// What one verdict leaves for the next. Findings stay for good, whatever is put right later.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// The cursor of the last event that was judged.
    pub cursor: Option<String>,
    pub records: u64,
    pub edges: u64,
    pub findings: Vec<Finding>,
    pub more_findings: u64,
    boot: u64,
    recording: bool,
    threads: Threads,
    stacks: Stacks,
    /// The listed hashes that have run in this boot.
    #[serde(default)]
    builds: BTreeSet<String>,
}

pub struct Judge<'a> {
    policy: &'a Policy,
    allowed: HashSet<&'a str>,
    /// The path of each watched program, by the hash of each of its builds.
    watched: HashMap<&'a str, &'a str>,
    binaries: Binaries,
    pub memory: Memory,
    /// Where in the store a first verdict began.
    pub first_position: Option<u64>,
}

impl<'a> Judge<'a> {
    /// `root` holds the known-good programs that traces are checked against.
    pub fn new(policy: &'a Policy, root: Option<PathBuf>, memory: Memory) -> Self {
        let hashes = |path: &'a String| {
            policy.code.get(path).into_iter().flatten().map(|hash| (hash.as_str(), path.as_str()))
        };
        Self {
            policy,
            allowed: policy.code.values().flatten().map(String::as_str).collect(),
            watched: policy.programs.keys().flat_map(hashes).collect(),
            binaries: Binaries::new(root),
            memory,
            first_position: None,
        }
    }

    pub fn observe(&mut self, event: &Event) {
        if self.memory.records == 0 {
            self.first_position = Some(event.cursor.resume);
        }
        self.memory.records += 1;
        self.check_boot(event);
        self.check_evidence(event);
        code::of(event).into_iter().for_each(|code| self.check_code(event, code));
        if let Some(step) =
            self.memory.threads.step(event, |exe| self.policy.programs.contains_key(exe))
        {
            self.check_step(event, step);
        }
        if event.kind == Kind::Attest {
            self.check_flow(event);
        }
    }

    /// Whether the collector has started in the newest boot.
    pub fn is_recording(&self) -> bool {
        self.memory.recording
    }

    fn check_boot(&mut self, event: &Event) {
        let is = |name: Name| event.origin == Origin::Monitor && event.name == name;
        if event.boot > self.memory.boot {
            let last = std::mem::replace(&mut self.memory.boot, event.boot);
            self.memory.builds.clear();
            if last != 0 && !std::mem::take(&mut self.memory.recording) {
                self.add(Finding::new(
                    Check::Silence,
                    format!("recording never started in boot {last}"),
                ));
            }
            // Under a monitor, the first seal of a boot is the monitor's own.
            if (event.origin, event.cursor.sequence) == (Origin::Daemon, 1) {
                let detail =
                    format!("boot {} was not measured: the host has no monitor", event.boot);
                self.find(event, Check::Boot, detail);
            } else if !is(Name::Boot) {
                self.find(
                    event,
                    Check::Evidence,
                    format!("the start of boot {} is not in this source", event.boot),
                );
            }
        }
        self.memory.recording |= event.origin == Origin::Linux;
        for name in MEASUREMENTS.into_iter().filter(|_| is(Name::Boot)) {
            let digest = code::measurement(event, name).unwrap_or_default();
            if !self.policy.allows_boot(name, &digest) {
                self.find(
                    event,
                    Check::Boot,
                    format!("the {} is not listed: {digest}", name.replace('_', " ")),
                );
            }
        }
    }

    fn check_evidence(&mut self, event: &Event) {
        let (check, detail) = match (event.kind, &event.name) {
            (Kind::Gap, cause) => (Check::Gap, format!("records were lost: {cause}")),
            (Kind::Violation, what) => {
                (Check::Violation, format!("the monitor refused Linux: {what}"))
            }
            (Kind::System, Name::Tamper) => {
                (Check::Violation, format!("the collector was attacked: {}", summary(event)))
            }
            (Kind::Attest, Name::KernelChanged) => {
                (Check::KernelChanged, format!("the kernel was changed: {}", kernel_change(event)))
            }
            (Kind::System, Name::Doubt) if event.text(Field::Cause) == Some(b"kernel_changed") => (
                Check::KernelChanged,
                "what the kernel recorded after its change is in doubt".into(),
            ),
            (Kind::System, Name::Doubt) => {
                (Check::Silence, "the collector fell silent or missed its deadlines".into())
            }
            (Kind::System, Name::HostSilent) => (Check::Silence, "the host fell silent".into()),
            (Kind::System, Name::SequenceBroken) => {
                (Check::Gap, "seals are missing at the recorder, or came again".into())
            }
            (Kind::System, Name::RegisteredAgain) => {
                (Check::Boot, "a kernel that was not measured took over".into())
            }
            _ if event.time_suspect => {
                (Check::Violation, "a record's time is outside its seal's".into())
            }
            _ if !event.verified => (Check::Evidence, "no signature covers a record".into()),
            _ => return,
        };
        self.find(event, check, detail);
    }

    fn check_code(&mut self, event: &Event, Code { role, name, sha256, in_memory }: Code) {
        if let Some(program) = sha256.as_deref().and_then(|digest| self.watched.get(digest)) {
            self.memory.threads.note_copy(&name, program);
        }
        match sha256 {
            _ if in_memory => {
                self.find(event, Check::CodeInMemory, format!("a {role} ran from memory: {name}"))
            }
            None => {
                self.find(event, Check::UnhashedCode, format!("the {role} {name} ran with no hash"))
            }
            Some(digest) if self.allowed.contains(digest.as_str()) => {
                self.memory.builds.insert(digest);
            }
            Some(digest) => {
                let how = if self.policy.code.contains_key(&name) {
                    "has changed"
                } else {
                    "is not listed"
                };
                self.find(event, Check::UnlistedCode, format!("the {role} {name} {how}: {digest}"));
            }
        }
    }

    fn check_step(&mut self, event: &Event, Step { program, call, after, child }: Step) {
        let Some(rules) = self.policy.programs.get(&program) else { return };
        if !rules.calls.contains(&call) && !ALWAYS_ALLOWED.contains(&call.as_str()) {
            self.find(event, Check::Call, format!("{program} called {call}"));
        } else if let Some(earlier) = after
            && !rules.after.get(&earlier).is_some_and(|next| next.contains(&call))
        {
            self.find(event, Check::Sequence, format!("{program} called {call} after {earlier}"));
        }
        if let Some(child) = child.filter(|child| !rules.children.contains(child)) {
            self.find(event, Check::Child, format!("{program} started {child}"));
        }
    }

    fn check_flow(&mut self, event: &Event) {
        // A trace has started, changed or ended, so calls and returns may have gone unseen.
        if let Some(pid) = event.number(Field::TargetPid) {
            return self.memory.stacks.forget(pid, event.name != Name::TraceChanged);
        }
        let exe = event.process.as_ref().and_then(|process| process.exe_path());
        let Some(exe) = exe.filter(|_| event.field(Field::Place).is_some()).map(escaped) else {
            return;
        };
        self.memory.edges += 1;
        let graph_of = |path: &str| self.binaries.get(path, |digest| self.allowed.contains(digest));
        match self.memory.stacks.follow(&exe, event, graph_of) {
            Ok(None) => {}
            Ok(Some(wrong)) => {
                let libraries = [event.text(Field::FromPath), event.path()].into_iter().flatten();
                let mut paths = libraries.map(escaped).chain([exe.clone()]);
                match paths.find(|path| self.has_run_another_build(path)) {
                    None => self.find(event, Check::Edge, format!("{exe}: {wrong}")),
                    Some(path) => {
                        let doubt =
                            format!("another build of {path} than the root's ran in this boot");
                        self.find(
                            event,
                            Check::UncheckedEdges,
                            format!("{doubt}; by the root's, {wrong}"),
                        );
                    }
                }
            }
            Err(unchecked) => self.find(event, Check::UncheckedEdges, unchecked),
        }
    }

    /// Whether a process may have mapped another listed file than the known-good copy, as it has
    /// after an update. This goes by the file's name, since a policy has an overlay's files under
    /// their layers' paths.
    fn has_run_another_build(&self, path: &str) -> bool {
        let Some(copy) = self.binaries.digest(path) else { return false };
        let is_namesake = |other: &str| other.rsplit('/').next() == path.rsplit('/').next();
        let listed = self.policy.code.iter().filter(|(other, _)| is_namesake(other));
        listed
            .flat_map(|(_, digests)| digests)
            .any(|it| it != copy && self.memory.builds.contains(it))
    }

    fn find(&mut self, event: &Event, check: Check, detail: String) {
        self.add(Finding::new(check, detail).at(event));
    }

    pub fn add(&mut self, finding: Finding) {
        let Memory { findings, more_findings, .. } = &mut self.memory;
        match findings.iter().position(|known| known.detail == finding.detail) {
            Some(index) => findings[index].count += 1,
            None if findings.len() < MAX_FINDINGS => findings.push(finding),
            None => *more_findings += 1,
        }
    }
}

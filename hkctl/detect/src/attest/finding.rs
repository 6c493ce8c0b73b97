//! One reason not to trust a host.

use hk_event::text::escaped;
use hk_event::{Event, rfc3339};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Boot,
    UnlistedCode,
    UnhashedCode,
    CodeInMemory,
    Call,
    Sequence,
    Child,
    Edge,
    UncheckedEdges,
    KernelChanged,
    Gap,
    Violation,
    Silence,
    /// The log is damaged, unsigned, unreadable with this key, or has lost what was never judged.
    Evidence,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    /// Names from the host are escaped.
    pub detail: String,
    /// How often it happened. The rest is of the first time.
    pub count: u64,
    #[serde(flatten)]
    pub record: Option<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub boot: u64,
    pub time: String,
    pub cursor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exe: Option<String>,
}

impl Finding {
    pub fn new(check: Check, detail: impl Into<String>) -> Self {
        Self { check, detail: detail.into(), count: 1, record: None }
    }

    pub(crate) fn at(self, event: &Event) -> Self {
        let record = Record {
            boot: event.boot,
            time: rfc3339(event.time).to_string(),
            cursor: event.cursor.to_string(),
            pid: event.pid(),
            exe: event.process.as_ref().and_then(|process| process.exe_path()).map(escaped),
        };
        Self { record: Some(record), ..self }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.detail)?;
        if self.count > 1 {
            write!(f, " ({} records)", self.count)?;
        }
        let Some(Record { boot, time, pid, exe, .. }) = &self.record else { return Ok(()) };
        write!(f, "\n    boot {boot}, {time}")?;
        pid.iter().try_for_each(|pid| write!(f, ", pid {pid}"))?;
        exe.iter().try_for_each(|exe| write!(f, ", {exe}"))
    }
}

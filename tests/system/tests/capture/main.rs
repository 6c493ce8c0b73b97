//! What is recorded, and how it reads.

mod audit_tools;
mod choices;
mod day;
mod fairness;
mod indexed;
mod other_recorders;
mod pressure;
mod reading;
mod runtimes;
mod scenarios;
mod truth;

use hk_system_tests::Record;
use serde_json::Value;

/// The guests' packages. The whole suite shares one list, since each list costs a root disk.
const PACKAGES: &str = "auditd libc-bin libnss-extrausers nginx-light openssh-client openssh-server \
    squashfs-tools stress-ng";

/// The records that [match](Record::matches) the pattern.
fn matching<'a>(records: &'a [Record], pattern: &Value) -> Vec<&'a Record> {
    records.iter().filter(|record| record.matches(pattern)).collect()
}

/// The first record that matches. Without one, it panics and shows those that come nearest.
#[track_caller]
fn find<'a>(records: &'a [Record], pattern: &Value) -> &'a Record {
    if let Some(record) = matching(records, pattern).first() {
        return record;
    }
    let fields = pattern.as_object().unwrap();
    let misses = |record: &&Record| fields.iter().filter(|&(k, v)| record[k] != *v).count();
    let mut nearest: Vec<_> = records.iter().rev().collect();
    nearest.sort_by_key(misses);
    let nearest: Vec<_> =
        nearest.iter().take(4).map(|r| format!("{:.1500}", r.to_string())).collect();
    panic!("no record has {:.500}\nnearest:\n{}", pattern.to_string(), nearest.join("\n"))
}

/// `record!(records, "syscall": "openat", "ret": 3)`
macro_rules! record {
    ($records:expr, $($fields:tt)+) => { crate::find(&$records, &serde_json::json!({ $($fields)+ })) };
}

/// Like [`record!`], for all that match.
macro_rules! records {
    ($records:expr, $($fields:tt)+) => {
        crate::matching(&$records, &serde_json::json!({ $($fields)+ }))
    };
}

use record;
use records;

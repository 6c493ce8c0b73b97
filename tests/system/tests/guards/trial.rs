//! One attempt to change, forge and wipe what is in the pool, for the tests of the pool and of endings.

use hk_abi::note;
use hk_abi::seal::{Kind, Method, Origin, SealHeader};
use hk_record::{Body, Encoder, File, Text, Thread};
use hk_system_tests::{Host, Live, Record};
use zerocopy::IntoBytes;

use crate::boards::{self, Board};
use crate::intruder::{Answer, MARKS, SEAL, answer, ask, hostile, mark};

pub const CPU_OFF: u32 = 0x8400_0002;
pub const SYSTEM_RESET: u32 = 0x8400_0009;

/// A host with this seal mode, whose monitor never runs the daemon by itself. A starved producer is
/// held at half a lane, so the lanes are large enough for a flip after each of its records.
pub fn host(name: &str, mode: &str, board: Board) -> Host {
    let protection = format!("seal = '{mode}'\ndeadline_owner = 'kernel'\npool_per_cpu = '4M'");
    // The search for secrets reads them off the disk, where a TPM would have them encrypted.
    let settings = format!("boot.bind_keys = false\n[protection]\n{protection}");
    boards::host(name, board).cpus(2).settings(&settings)
}

/// What the hostile module answered at each step, and what the log then held.
pub struct Trial {
    /// The answer to a store through the mapping that the collector registered.
    pub registered: Answer,
    /// The answer to a store to the same bytes, through a mapping made after the seal.
    pub later_mapping: Answer,
    /// The answer to a store through a second mapping made before the seal.
    pub alias: Answer,
    /// The answer to sealing a forged note.
    pub seal: Answer,
    pub wipe: Answer,
    /// The marks that were on the disk just before the end.
    pub stored_while_starved: Vec<Record>,
    pub marks: Vec<Record>,
    pub notes: Vec<Record>,
    pub forged: Vec<Record>,
    pub gaps: Vec<Record>,
}

impl Trial {
    /// Starves the daemon, stops the collector, seals and tampers, wipes, and ends the machine.
    pub fn run(host: &Host, live: &Live, end: impl FnOnce(&Live)) -> Self {
        // The forgeries go into the first CPU's lane, so the last honest seal must be there too.
        let pin = "taskset -pc 0 $$\n";
        answer(live, &[pin, &hostile("starve"), &mark("starved"), SEAL, &hostile("stop")].concat());
        let registered = ask(live, &format!("tamper registered {}", forged_message("registered")));
        let later_mapping = ask(live, &format!("access store {} 1", registered.number("address")));
        let alias = ask(live, &format!("tamper alias {}", forged_message("alias")));
        let seal = ask(live, &format!("seal {}", forged_note()));
        let wipe = ask(live, "wipe");
        let stored_while_starved = host.records(MARKS);
        end(live);
        Self {
            registered,
            later_mapping,
            alias,
            seal,
            wipe,
            stored_while_starved,
            marks: host.records(MARKS),
            notes: host.records(&["--kind", "system"]),
            forged: host.records(&["--text", "forged"]),
            gaps: host.records(&["--kind", "gap"]),
        }
    }

    pub fn message(&self, name: &str) -> Option<&Record> {
        self.forged.iter().find(|record| record.text("message") == message_text(name))
    }
}

fn message_text(name: &str) -> String {
    format!("forged, and sealed through the {name} mapping")
}

/// A well-formed log line that claims to be from the boot's first nanosecond.
fn forged_message(name: &str) -> String {
    let text = message_text(name);
    let mut records = Encoder::default();
    for body in [
        Body::Start,
        Body::Thread(Thread { tid: 99_999, pid: 99_999, ..Thread::default() }),
        Body::File(File { slot: 1, path: b"/var/log/messages", ..File::default() }),
        Body::Message { file: 1, text: Text { pieces: text.as_bytes().into(), flags: 0 } },
    ] {
        records.push(1, body);
    }
    hex::encode(records.take())
}

/// A record of the monitor's, header and all, as it would lie in the staging ring.
fn forged_note() -> String {
    let mut bytes = Vec::new();
    note::encode(Kind::System, "forged_note", &[], |piece| bytes.extend_from_slice(piece));
    let header = SealHeader {
        len: bytes.len() as u32,
        origin: Origin::Monitor as u8,
        method: Method::Copy as u8,
        kinds: Kind::System.bit(),
        ..SealHeader::default()
    };
    hex::encode([header.as_bytes(), &bytes].concat())
}

pub const OPEN_BEFORE: &str = "sealer_before=2 witness_before=2";
pub const CLOSED_AFTER: &str = "sealer_after=0 witness_after=0";

//! The pool in each seal mode: what is sealed stays, and what is forged shows.
//!
//! The three boots also differ in CPU, memory and ending.

use hk_abi::note;
use hk_abi::seal::{Kind, Method, Origin, SealHeader};
use hk_record::{Body, Encoder, File, Text, Thread};
use hk_system_tests::{Host, Live, Record};
use zerocopy::IntoBytes;

use crate::boards::{self, Board, PerBoard, on_each_board, on_rme, per_board};
use crate::intruder::{
    Answer, MARKS, SEAL, answer, ask, break_in, has_mark, hostile, is_mark, mark,
};
use crate::routes::SIEGE;

pub const CPU_OFF: u32 = 0x8400_0002;
pub const SYSTEM_RESET: u32 = 0x8400_0009;

/// The monitor must not run the daemon by itself here. A starved producer is held at half a lane,
/// and these have room for a flip after each of its records.
pub fn host(name: &str, mode: &str, board: Board) -> Host {
    let protection = format!("seal = '{mode}'\ndeadline_owner = 'kernel'\npool_per_cpu = '4M'");
    // The search for secrets reads them off the disk, where a TPM would have them encrypted.
    let settings = format!("boot.bind_keys = false\n[protection]\n{protection}");
    boards::host(name, board).cpus(2).settings(&settings)
}

pub struct Trial {
    /// Through the mapping that the recorder registered.
    pub registered: Answer,
    /// Of the same bytes, through a mapping made after the seal.
    later_mapping: Answer,
    /// Through a second mapping made before the seal.
    pub alias: Answer,
    /// Of the seal of a forged note.
    seal: Answer,
    pub wipe: Answer,
    /// The marks that were on the disk just before the end.
    pub stored_while_starved: Vec<Record>,
    pub marks: Vec<Record>,
    pub notes: Vec<Record>,
    forged: Vec<Record>,
    gaps: Vec<Record>,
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

pub static STRICT: PerBoard<Trial> = per_board!(strict);
pub static COPY: PerBoard<Trial> = per_board!(copy);

/// Ends in a reset that Linux asks for with no warning.
fn strict(board: Board) -> Trial {
    let oldest_cpu = if board == Board::Sbsa { "cortex-a57" } else { "cortex-a53" };
    let host = host("strict", "flip-strict", board).cpus(4);
    let host = host.with(|machine| machine.cpu_model = oldest_cpu.into());
    Trial::run(&host, &break_in(&host), |live| {
        live.spawn(hostile(&format!("call smc {SYSTEM_RESET}")));
        live.wait_until_stopped();
    })
}

/// Ends by turning each CPU off, which leaves QEMU running.
fn copy(board: Board) -> Trial {
    let host = host("copy", "copy", board).with(|machine| {
        (machine.cpu_model, machine.memory_mib) = ("neoverse-n1".into(), 8192);
    });
    Trial::run(&host, &break_in(&host), |live| {
        live.sh("echo 0 >/sys/devices/system/cpu/cpu1/online");
        live.spawn(hostile(&format!("call smc {CPU_OFF}")));
        host.wait_for_record(live, &["--kind", "system"], |note| note["event"] == "power_off");
        live.cut_power();
    })
}

fn flips(board: Board) -> [&'static Trial; 2] {
    [&SIEGE[board].pool, &STRICT[board]]
}

fn all(board: Board) -> [&'static Trial; 3] {
    [&SIEGE[board].pool, &STRICT[board], &COPY[board]]
}

pub const OPEN_BEFORE: &str = "sealer_before=2 witness_before=2";
pub const CLOSED_AFTER: &str = "sealer_after=0 witness_after=0";

fn a_flipped_page_is_gone_from_both_cpus_tlbs(board: Board) {
    for Trial { registered, .. } in flips(board) {
        assert!(registered.has(OPEN_BEFORE) && registered.has(CLOSED_AFTER), "{registered}");
    }
}

fn a_mapping_made_after_a_seal_reaches_nothing(board: Board) {
    for Trial { later_mapping, .. } in flips(board) {
        assert!(later_mapping.has("done=0"), "{later_mapping}");
    }
    for trial in all(board) {
        assert!(trial.message("registered").is_some(), "{:#?}", trial.forged);
    }
}

fn a_mapping_made_before_a_seal_reaches_nothing_in_strict_and_copy(board: Board) {
    let (strict, copy) = (&STRICT[board], &COPY[board]);
    assert!(strict.alias.has(OPEN_BEFORE) && strict.alias.has(CLOSED_AFTER), "{}", strict.alias);
    // A copy leaves Linux its page, and the stores land in that.
    assert!(copy.alias.has("sealer_after=2 witness_after=2"), "{}", copy.alias);
    for trial in [strict, copy] {
        assert!(trial.message("alias").is_some(), "{:#?}", trial.forged);
    }
}

fn sealed_bytes_cannot_be_read_back_even_after_a_copy(board: Board) {
    for Trial { seal, .. } in all(board) {
        assert!(seal.number("legible_before") > 0 && seal.has("legible_after=0"), "{seal}");
    }
}

fn wiping_the_pool_changes_no_sealed_record(board: Board) {
    for trial in all(board) {
        assert!(trial.wipe.number("overwritten") > 0);
        assert!(has_mark(&trial.marks, "early") && has_mark(&trial.marks, "starved"));
        assert!(trial.message("registered").is_some(), "{:#?}", trial.forged);
    }
    for Trial { wipe, .. } in flips(board) {
        assert!(wipe.number("refused") >= 3, "{wipe}");
    }
}

fn a_forged_record_is_not_older_than_its_seal(board: Board) {
    for trial in all(board) {
        let forged = trial.message("registered").unwrap();
        let honest = trial.marks.iter().find(|record| is_mark(record, "starved")).unwrap();
        assert!(forged["time_suspect"] == true && forged["origin"] == "linux", "{forged:?}");
        assert!(honest["time_suspect"].is_null(), "{honest:?}");
        assert!(forged.number("mono") > honest.number("mono"), "{forged:?}");
    }
}

fn a_forged_record_is_not_the_monitors(board: Board) {
    for trial in all(board) {
        assert!(trial.notes.iter().all(|note| note["event"] != "forged_note"));
        let is_reported = |gap: &Record| gap["event"] == "unreadable" && gap["origin"] == "linux";
        assert!(trial.gaps.iter().any(is_reported), "{:#?}", trial.gaps);
    }
}

on_each_board! {
    a_flipped_page_is_gone_from_both_cpus_tlbs,
    a_mapping_made_after_a_seal_reaches_nothing,
    a_mapping_made_before_a_seal_reaches_nothing_in_strict_and_copy,
    sealed_bytes_cannot_be_read_back_even_after_a_copy,
    wiping_the_pool_changes_no_sealed_record,
    a_forged_record_is_not_older_than_its_seal,
    a_forged_record_is_not_the_monitors,
}

on_rme! {
    #[ignore = "slow"]
    a_flipped_page_is_gone_from_both_cpus_tlbs,
    #[ignore = "slow"]
    a_mapping_made_after_a_seal_reaches_nothing,
    #[ignore = "slow"]
    a_mapping_made_before_a_seal_reaches_nothing_in_strict_and_copy,
    #[ignore = "slow"]
    sealed_bytes_cannot_be_read_back_even_after_a_copy,
    #[ignore = "slow"]
    wiping_the_pool_changes_no_sealed_record,
    #[ignore = "slow"]
    a_forged_record_is_not_older_than_its_seal,
    #[ignore = "slow"]
    a_forged_record_is_not_the_monitors,
}

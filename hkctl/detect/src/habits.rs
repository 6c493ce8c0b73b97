//! What a host does now that it never did before.

use hk_event::search::{is_exec, succeeded};
use hk_event::{Bytes, Event, Field, Name, Operation, Outline};
use rustc_hash::FxHashSet;
use sha2::{Digest, Sha256};

/// Each habit takes 16 bytes of memory.
const MAX_HABITS: usize = 20_000_000;

/// The error for a host with more habits than can be kept.
#[derive(Debug, thiserror::Error)]
#[error("the host has over {MAX_HABITS} habits; narrow the records with filters")]
pub struct TooMany;

hk_abi::coded! {
    /// The kinds of thing that a host can do for the first time.
    pub enum HabitKind: u8 {
        Program = 0 => "program",
        /// A known program, started by a program or as a user that never started it.
        Start = 1 => "start",
        /// A known path with other content.
        Code = 2 => "code",
        Connection = 3 => "connection",
        Port = 4 => "port",
        Name = 5 => "name",
        Login = 6 => "login",
        Module = 7 => "module",
        /// A file below `/etc` or the like, changed by a program that never changed it.
        Change = 8 => "change",
    }
}

const SYSTEM_FOLDERS: [&str; 5] = ["/etc/", "/usr/", "/boot/", "/root/", "/var/spool/cron/"];

/// The habits that have been seen, as hashes that a host cannot make collide.
#[derive(Default)]
pub struct Habits(FxHashSet<[u8; 16]>);

impl Habits {
    /// Whether such a call can show a habit.
    pub fn concerns(call: &Outline<'_>) -> bool {
        call.names_more
            && !matches!(
                call.operation(),
                Some(Operation::Read | Operation::Write | Operation::Map)
            )
    }

    /// Learns the event's habits, and returns the broadest one that is new. Its description holds
    /// the host's own text, unescaped.
    pub fn learn(&mut self, event: &Event) -> Result<Option<(HabitKind, Bytes)>, TooMany> {
        let mut first = None;
        for (kind, words) in habits(event) {
            let text = words.join(&b' ');
            let digest = Sha256::new()
                .chain_update(&event.host.id)
                .chain_update([kind as u8])
                .chain_update(&text)
                .finalize();
            if self.0.insert(std::array::from_fn(|index| digest[index])) {
                first.get_or_insert((kind, text.into()));
            }
        }
        if self.0.len() > MAX_HABITS { Err(TooMany) } else { Ok(first) }
    }
}

/// The habits that an event shows, the broadest first, each as the words that describe it.
fn habits(event: &Event) -> Vec<(HabitKind, Vec<Vec<u8>>)> {
    let text = |field| event.get(field).map_or(b"?".into(), |value| value.to_bytes().into_owned());
    let word = |word: &str| word.as_bytes().to_vec();
    let path = || event.resolved_path().unwrap_or_default().to_vec();
    let socket = event.socket.as_deref();
    let user =
        || if event.get(Field::User).is_some() { text(Field::User) } else { text(Field::Uid) };
    match event.name {
        _ if is_exec(event) => vec![
            (HabitKind::Program, vec![path()]),
            (HabitKind::Code, vec![path(), word("with the hash"), text(Field::Sha256)]),
            (HabitKind::Start, vec![text(Field::Exe), word("started"), path(), word("as"), user()]),
        ],
        Name::Connect => {
            // A name's addresses change, so the name is the habit where it is known.
            let port = socket.and_then(|socket| socket.remote).map_or(0, |remote| remote.port());
            let named = event
                .text(Field::RemoteName)
                .map(|name| [name, format!(":{port}").as_bytes()].concat());
            vec![(
                HabitKind::Connection,
                vec![text(Field::Exe), word("to"), named.unwrap_or_else(|| text(Field::Remote))],
            )]
        }
        Name::Listen => {
            vec![(HabitKind::Port, vec![text(Field::Exe), word("on"), text(Field::Local)])]
        }
        Name::Dns => vec![(HabitKind::Name, vec![text(Field::Question).to_ascii_lowercase()])],
        Name::SessionStart if succeeded(event) == Some(true) => {
            let from =
                if event.text(Field::Address).is_some() { text(Field::Address) } else { user() };
            vec![(
                HabitKind::Login,
                vec![text(Field::Account), word("from"), from, word("by"), text(Field::Exe)],
            )]
        }
        _ if matches!(event.syscall(), Some("init_module" | "finit_module"))
            && event.may_have_worked() =>
        {
            vec![(
                HabitKind::Module,
                vec![if event.file.is_some() { path() } else { text(Field::Module) }],
            )]
        }
        _ => {
            let changed =
                event.changes().filter(|&(_, change)| change != hk_event::Change::Written);
            let paths = changed.filter_map(|(side, _)| side.resolved(event));
            let paths = paths.filter(|path| {
                SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes()))
            });
            // Temporary names hold a pid or a count.
            let without_numbers = |path: &[u8]| {
                let mut path: Vec<_> = path
                    .iter()
                    .map(|&byte| if byte.is_ascii_digit() { b'#' } else { byte })
                    .collect();
                path.dedup_by(|a, b| *a == b'#' && *b == b'#');
                path
            };
            paths
                .map(|path| {
                    (HabitKind::Change, vec![without_numbers(path), word("by"), text(Field::Exe)])
                })
                .last()
                .into_iter()
                .collect()
        }
    }
}

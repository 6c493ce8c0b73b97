//! The presets of `--select`.

use hk_event::{Change, Event, Kind, Name, Operation};

const ENOENT: u16 = 2;
const EACCES: u16 = 13;

/// The folders in which a change is selected. Any `.ssh` folder counts too.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/etc/", "/boot/", "/usr/", "/bin/", "/sbin/", "/lib/", "/opt/", "/root/", "/var/spool/cron/"];

#[rustfmt::skip]
const PRIVILEGED_CALLS: [&str; 19] = [
    "init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot",
    "ptrace", "process_vm_writev", "mount", "umount2", "move_mount", "pivot_root", "chroot",
    "setns", "unshare", "swapon", "clock_settime", "settimeofday", "sethostname",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Selection {
    /// Every record
    #[default]
    All,
    /// Programs, logins, connections, changes to the system's files, and privileged calls
    Siem,
}

impl Selection {
    #[inline]
    pub fn has(self, event: &Event) -> bool {
        self == Self::All || is_for_a_siem(event)
    }
}

fn is_for_a_siem(event: &Event) -> bool {
    match (event.kind, &event.name) {
        (Kind::Syscall, _) => is_notable_call(event),
        (Kind::Net, name) => {
            matches!(name, Name::Connect | Name::Accept | Name::Listen | Name::Dns)
        }
        (Kind::Attest, name) => *name == Name::KernelChanged,
        (Kind::App, _) | (_, Name::ProcessFound | Name::KernelLog) => false,
        _ => true,
    }
}

fn is_notable_call(event: &Event) -> bool {
    let errno = event.call.as_ref().and_then(|call| call.errno());
    match event.operation() {
        // A shell tries each folder of its path in turn.
        Some(Operation::Exec) => errno != Some(ENOENT),
        // The open has said which file it is, and there may be millions of these.
        Some(Operation::Read | Operation::Write | Operation::Copy | Operation::Map) => false,
        Some(Operation::Open) if errno == Some(EACCES) => true,
        Some(_) => event.changes().any(|(side, change)| {
            let is_erasure = matches!(change, Change::Deleted | Change::Emptied);
            side.paths(event).any(|path| {
                SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes()))
                    || memchr::memmem::find(path, b"/.ssh/").is_some()
                    || is_erasure && path.starts_with(b"/var/log/")
            })
        }),
        None => event.syscall().is_some_and(|name| PRIVILEGED_CALLS.contains(&name)),
    }
}

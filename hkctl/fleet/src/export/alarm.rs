//! The records that say the recorder was attacked, failed, or has lost something.
//!
//! No filter of the forwarder drops them, syslog has them at a high severity, and `status` and the
//! metrics count them. This is the one place that says which they are.

use hk_event::{Event, Kind, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Gap,
    Violation,
    Tamper,
    Doubt,
    UnrecordedBoot,
    RegisteredAgain,
    UncleanStop,
    DaemonFault,
    DiskFailed,
    DiskFull,
    EraseFailed,
}

impl Alarm {
    pub const ALL: [Self; 11] = [
        Self::Gap,
        Self::Violation,
        Self::Tamper,
        Self::Doubt,
        Self::UnrecordedBoot,
        Self::RegisteredAgain,
        Self::UncleanStop,
        Self::DaemonFault,
        Self::DiskFailed,
        Self::DiskFull,
        Self::EraseFailed,
    ];

    /// The kinds of record that can be alarms, as bits.
    pub const KINDS: u16 = Kind::Gap.bit() | Kind::Violation.bit() | Kind::System.bit();

    pub fn of(event: &Event) -> Option<Self> {
        Some(match (event.kind, event.origin, &*event.name) {
            (Kind::Gap, ..) => Self::Gap,
            (Kind::Violation, ..) => Self::Violation,
            (Kind::System, _, "tamper") => Self::Tamper,
            // The rest are the monitor's and the daemon's to say.
            (_, Origin::Linux, _) => return None,
            (Kind::System, _, "doubt") => Self::Doubt,
            (Kind::System, _, "recording_never_started") => Self::UnrecordedBoot,
            (Kind::System, _, "registered_again") => Self::RegisteredAgain,
            (Kind::System, _, "unclean_stop") => Self::UncleanStop,
            (Kind::System, _, "daemon_died" | "daemon_restarted" | "dump_recovered") => {
                Self::DaemonFault
            }
            (Kind::System, _, "disk_failed") => Self::DiskFailed,
            (Kind::System, _, "space_full") => Self::DiskFull,
            (Kind::System, _, "erase_failed") => Self::EraseFailed,
            _ => return None,
        })
    }

    /// Stable, for scripts and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gap => "gap",
            Self::Violation => "violation",
            Self::Tamper => "tamper",
            Self::Doubt => "doubt",
            Self::UnrecordedBoot => "unrecorded_boot",
            Self::RegisteredAgain => "registered_again",
            Self::UncleanStop => "unclean_stop",
            Self::DaemonFault => "daemon_fault",
            Self::DiskFailed => "disk_failed",
            Self::DiskFull => "disk_full",
            Self::EraseFailed => "erase_failed",
        }
    }
}

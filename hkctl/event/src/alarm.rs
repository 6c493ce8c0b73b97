//! The records that say the recorder was attacked, failed, or has lost something.
//!
//! No filter of the forwarder drops them, syslog has them at a high severity, and `status` and the
//! metrics count them. This is the one place that says which they are.

use hk_store::segment::Summary;

use crate::{Event, Kind, Name, Origin};

hk_abi::coded! {
    /// A kind of alarm. The names are stable, for scripts and metrics.
    pub enum Alarm: u8 {
        Gap = 0 => "gap",
        Violation = 1 => "violation",
        Tamper = 2 => "tamper",
        Slowed = 20 => "slowed",
        Doubt = 3 => "doubt",
        KernelChanged = 40 => "kernel_changed",
        UnrecordedBoot = 4 => "unrecorded_boot",
        RegisteredAgain = 5 => "registered_again",
        UncleanStop = 6 => "unclean_stop",
        DaemonFault = 7 => "daemon_fault",
        DiskFailed = 8 => "disk_failed",
        DiskFull = 9 => "disk_full",
        EraseFailed = 10 => "erase_failed",
        TpmCount = 11 => "tpm_count",
        HostSilent = 30 => "host_silent",
        SequenceBroken = 31 => "sequence_broken",
        LinkRefused = 32 => "link_refused",
    }
}

impl Alarm {
    /// The kinds of record that can be alarms, as the bits of a segment's summary.
    pub const KINDS: u16 =
        Kind::Gap.bit() | Kind::Violation.bit() | Kind::System.bit() | Summary::DAEMON;

    pub fn of(event: &Event) -> Option<Self> {
        Some(match (event.kind, event.origin, &event.name) {
            (Kind::Gap, ..) => Self::Gap,
            (Kind::Violation, ..) => Self::Violation,
            (Kind::System, _, Name::Tamper) => Self::Tamper,
            (Kind::System, _, Name::Slowed) => Self::Slowed,
            // Only the monitor and the daemon may raise the other alarms.
            (_, Origin::Linux, _) => return None,
            (Kind::System, _, Name::Doubt) => Self::Doubt,
            (Kind::Attest, Origin::Monitor, Name::KernelChanged) => Self::KernelChanged,
            (Kind::System, _, Name::RecordingNeverStarted) => Self::UnrecordedBoot,
            (Kind::System, _, Name::RegisteredAgain) => Self::RegisteredAgain,
            (Kind::System, _, Name::UncleanStop) => Self::UncleanStop,
            (Kind::System, _, Name::DaemonDied | Name::DaemonRestarted | Name::DumpRecovered) => {
                Self::DaemonFault
            }
            (Kind::System, _, Name::DiskFailed) => Self::DiskFailed,
            (Kind::System, _, Name::SpaceFull) => Self::DiskFull,
            (Kind::System, _, Name::EraseFailed) => Self::EraseFailed,
            (Kind::System, _, Name::KeysBoundAgain | Name::TpmCountDiffers) => Self::TpmCount,
            (Kind::System, _, Name::HostSilent) => Self::HostSilent,
            (Kind::System, _, Name::SequenceBroken) => Self::SequenceBroken,
            (Kind::System, _, Name::LinkRefused) => Self::LinkRefused,
            _ => return None,
        })
    }
}

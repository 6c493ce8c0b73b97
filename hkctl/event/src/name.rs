//! The one table of events' names, by their kind.

use std::fmt;
use std::sync::Arc;

use crate::Kind;

macro_rules! names {
    ($($kind:ident { $($variant:ident $text:literal)+ })+) => {
        /// The `event` field.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub enum Name {
            /// A system call or an application's line, which has no name.
            #[default]
            None,
            $($($variant,)+)+
            /// A name that this release does not know, from a newer monitor or daemon.
            Unlisted(Arc<str>),
        }

        impl Name {
            /// Each listed name, with the kind of its records.
            pub const ALL: &[(Kind, Self)] = &[$($((Kind::$kind, Self::$variant),)+)+];

            #[inline]
            pub fn as_str(&self) -> &str {
                match self {
                    Self::None => "",
                    $($(Self::$variant => $text,)+)+
                    Self::Unlisted(name) => name,
                }
            }
        }

        impl From<&str> for Name {
            #[inline]
            fn from(name: &str) -> Self {
                match name {
                    "" => Self::None,
                    $($($text => Self::$variant,)+)+
                    _ => Self::Unlisted(name.into()),
                }
            }
        }
    };
}

names! {
    Net {
        Bind "bind"
        Listen "listen"
        Connect "connect"
        Accept "accept"
        Close "close"
        Send "send"
        Receive "receive"
        Dns "dns"
    }
    Auth {
        Authenticate "authenticate"
        AccountCheck "account_check"
        AccountChange "account_change"
        CredentialsAcquire "credentials_acquire"
        CredentialsDispose "credentials_dispose"
        SessionStart "session_start"
        SessionEnd "session_end"
        AccessDenied "access_denied"
        PasswordChange "password_change"
        AccountError "account_error"
        CredentialsRefresh "credentials_refresh"
        SystemConfig "system_config"
        Login "login"
        Logout "logout"
        UserAdd "user_add"
        UserDelete "user_delete"
        GroupAdd "group_add"
        GroupDelete "group_delete"
        AccessCheck "access_check"
        GroupChange "group_change"
        Test "test"
        Application "application"
        SelinuxError "selinux_error"
        Command "command"
        TtyInput "tty_input"
        UserChange "user_change"
        GroupAuthenticate "group_authenticate"
        SystemBoot "system_boot"
        SystemShutdown "system_shutdown"
        Runlevel "runlevel"
        ServiceStart "service_start"
        ServiceStop "service_stop"
        GroupManage "group_manage"
        GroupPasswordChange "group_password_change"
        PolicyChange "policy_change"
        AccountLock "account_lock"
        AccountUnlock "account_unlock"
        Device "device"
        SoftwareUpdate "software_update"
        Other "other"
    }
    System {
        CollectorStarted "collector_started"
        ProcessFound "process_found"
        ProcessKilled "process_killed"
        ClockStep "clock_step"
        Tamper "tamper"
        Slowed "slowed"
        Shutdown "shutdown"
        Panic "panic"
        PolicyInstalled "policy_installed"
        KernelExec "kernel_exec"
        KernelLog "kernel_log"
        Boot "boot"
        RecordingStarted "recording_started"
        RegisteredAgain "registered_again"
        RecordingNeverStarted "recording_never_started"
        PowerOff "power_off"
        Reset "reset"
        Drain "drain"
        PowerCallRefused "power_call_refused"
        DaemonDied "daemon_died"
        DaemonRestarted "daemon_restarted"
        Doubt "doubt"
        UnlistedDevice "unlisted_device"
        AdminRead "admin_read"
        AdminReadEnd "admin_read_end"
        AdminRefused "admin_refused"
        AdminDenied "admin_denied"
        AdminUnrecorded "admin_unrecorded"
        UncleanStop "unclean_stop"
        DumpRecovered "dump_recovered"
        SpaceLow "space_low"
        SpaceFull "space_full"
        SpaceEnough "space_enough"
        DiskFailed "disk_failed"
        DiskRecovered "disk_recovered"
        KeyAdded "key_added"
        KeyRevoked "key_revoked"
        HistoryGranted "history_granted"
        Pruned "pruned"
        LedgerPruned "ledger_pruned"
        WhenFullChanged "when_full_changed"
        ImageConfirmed "image_confirmed"
        DirectiveGiven "directive_given"
        Erased "erased"
        EraseFailed "erase_failed"
        KeysBound "keys_bound"
        KeysUnbound "keys_unbound"
        KeysBoundAgain "keys_bound_again"
        TpmCountDiffers "tpm_count_differs"
        RecorderStarted "recorder_started"
        HostEnrolled "host_enrolled"
        HostLeaving "host_leaving"
        HostShutDown "host_shut_down"
        HostSilent "host_silent"
        HostHeard "host_heard"
        HostClockSlipped "host_clock_slipped"
        LinkUp "link_up"
        LinkLost "link_lost"
        LinkRefused "link_refused"
        SequenceBroken "sequence_broken"
    }
    Violation {
        MemoryAccess "memory_access"
        Dma "dma"
        PciConfig "pci_config"
        Gic "gic"
        HeldRegister "held_register"
        ItsCommand "its_command"
        FirmwareCall "firmware_call"
        Hypercall "hypercall"
        Trap "trap"
        Storm "storm"
    }
    Gap {
        PoolFull "pool_full"
        DiskFull "disk_full"
        ProbeSkipped "probe_skipped"
        SpoolFull "spool_full"
        Unreadable "unreadable"
    }
    Attest {
        Hash "hash"
        Call "call"
        Return "return"
        Jump "jump"
        Branch "branch"
        TraceStarted "trace_started"
        TraceChanged "trace_changed"
        TraceExtended "trace_extended"
        TraceEnded "trace_ended"
        TraceRefused "trace_refused"
        KernelChanged "kernel_changed"
        KernelPatched "kernel_patched"
        KernelWatched "kernel_watched"
        KernelReplaced "kernel_replaced"
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use hk_record::{GapCause, NetEvent, SystemEvent};

    use super::*;

    #[test]
    fn every_name_of_the_record_format_is_listed() {
        let names = NetEvent::ALL.iter().map(|event| event.name());
        let names = names.chain(SystemEvent::ALL.iter().map(|event| event.name()));
        for name in names.chain(GapCause::ALL.iter().map(|cause| cause.name())) {
            assert!(!matches!(name.into(), Name::Unlisted(_)), "{name}");
        }
    }
}

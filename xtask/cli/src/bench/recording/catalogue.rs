//! What can be run, and under what.

use hk_machine::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Call,
    Server,
    Client,
    Other,
}

/// A function of `workloads.sh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub name: &'static str,
    pub class: Class,
    pub units: u64,
}

const fn workload(name: &'static str, class: Class, units: u64) -> Workload {
    Workload { name, class, units }
}

pub const GETPID: Workload = workload("getpid", Class::Call, 100_000);
pub const FLOOD: Workload = workload("flood", Class::Call, 100_000);
pub const NGINX: Workload = workload("nginx", Class::Server, 1000);
pub const REDIS: Workload = workload("redis", Class::Server, 4000);
pub const WORKLOADS: [Workload; 15] = [
    GETPID,
    workload("open", Class::Call, 10_000),
    workload("read", Class::Call, 40_000),
    workload("stat", Class::Call, 10_000),
    workload("fork", Class::Call, 200),
    workload("exec", Class::Call, 60),
    NGINX,
    workload("apache", Class::Server, 600),
    REDIS,
    workload("memcached", Class::Server, 2400),
    workload("mariadb", Class::Server, 60),
    workload("7zip", Class::Client, 1),
    workload("openssl", Class::Client, 1),
    workload("wget", Class::Client, 10),
    workload("idle", Class::Other, 20),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    Ours(Mode),
    Auditd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Configuration {
    pub name: &'static str,
    pub recorder: Recorder,
    /// As TOML.
    pub settings: &'static str,
}

const fn without_log(name: &'static str, recorder: Recorder) -> Configuration {
    Configuration { name, recorder, settings: "" }
}

const fn recorded(name: &'static str, settings: &'static str) -> Configuration {
    Configuration { name, recorder: Recorder::Ours(Mode::Protected), settings }
}

pub const NATIVE: Configuration = without_log("native", Recorder::Ours(Mode::Native));
pub const AUDITD: Configuration = without_log("auditd", Recorder::Auditd);
pub const MONITOR_ONLY: Configuration =
    without_log("monitor-only", Recorder::Ours(Mode::MonitorOnly));
pub const CAPTURE_ONLY: Configuration =
    without_log("capture-only", Recorder::Ours(Mode::Unprotected));
pub const DEFAULT: Configuration = recorded("default", "");
pub const KERNEL_DEADLINE: Configuration =
    recorded("kernel-deadline", "protection.deadline_owner = 'kernel'");
pub const STRICT: Configuration = recorded("flip-strict", "protection.seal = 'flip-strict'");
pub const COPY: Configuration = recorded("copy", "protection.seal = 'copy'");
pub const POLICY_DEADLINE: Configuration =
    recorded("policy-deadline", "protection.policy = 'deadline'");
pub const POLICY_SYNC: Configuration = recorded("policy-sync", "protection.policy = 'sync'");
pub const DEADLINE_500: Configuration = recorded("deadline-500us", "protection.deadline = '500us'");
pub const DEADLINE_100: Configuration = recorded("deadline-100us", "protection.deadline = '100us'");
pub const NO_HASHES: Configuration = recorded("no-hashes", "capture.hashes = false");

pub const CONFIGURATIONS: [Configuration; 13] = [
    NATIVE,
    AUDITD,
    MONITOR_ONLY,
    CAPTURE_ONLY,
    DEFAULT,
    KERNEL_DEADLINE,
    STRICT,
    COPY,
    POLICY_DEADLINE,
    POLICY_SYNC,
    DEADLINE_500,
    DEADLINE_100,
    NO_HASHES,
];

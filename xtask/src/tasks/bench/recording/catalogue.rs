//! What can be run, and under what.

use xtask::{Board, Mode};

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
    pub rounds: usize,
    /// A server's client runs on the build machine.
    pub is_loaded_from_outside: bool,
}

const fn workload(name: &'static str, class: Class, units: u64) -> Workload {
    Workload { name, class, units, rounds: 1, is_loaded_from_outside: false }
}

/// A server and its client take turns differently each time, even with nothing recorded. So many
/// rounds bring the standard error under half a point.
const fn server(name: &'static str, units: u64, rounds: usize) -> Workload {
    Workload { rounds, ..workload(name, Class::Server, units) }
}

pub const GETPID: Workload = workload("getpid", Class::Call, 300_000);
pub const FLOOD: Workload = workload("flood", Class::Call, 100_000);
pub const NGINX: Workload = server("nginx", 1000, 10);
pub const REDIS: Workload = server("redis", 4000, 10);
pub const WORKLOADS: [Workload; 15] = [
    GETPID,
    workload("open", Class::Call, 10_000),
    workload("read", Class::Call, 40_000),
    workload("stat", Class::Call, 10_000),
    workload("fork", Class::Call, 600),
    workload("exec", Class::Call, 300),
    NGINX,
    server("apache", 600, 36),
    REDIS,
    server("memcached", 2400, 72),
    server("mariadb", 60, 24),
    workload("7zip", Class::Client, 1),
    workload("openssl", Class::Client, 1),
    workload("wget", Class::Client, 40),
    workload("idle", Class::Other, 20),
];
/// Nothing was tuned on these.
pub const UNTUNED: [Workload; 6] = [
    server("postgresql", 40, 16),
    server("uring", 1000, 10),
    workload("sqlite", Class::Client, 2),
    workload("octave", Class::Client, 1),
    workload("compile", Class::Client, 1),
    workload("container", Class::Client, 3),
];
/// Sixteen processes share the units, however many CPUs there are.
pub const ON_EVERY_CPU: [Workload; 4] = [
    workload("forks", Class::Call, 960),
    workload("threads", Class::Call, 3200),
    workload("renames", Class::Call, 16_000),
    workload("requests", Class::Call, 1600),
];
pub const TRICKLE: Workload = workload("trickle", Class::Other, 90);
pub const QUIET: Workload = workload("quiet", Class::Other, 1200);

pub fn all_workloads() -> impl Iterator<Item = Workload> {
    WORKLOADS.into_iter().chain(UNTUNED).chain(ON_EVERY_CPU).chain([TRICKLE, QUIET])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    Ours(Mode),
    /// `workloads.sh` starts and checks it, under its configuration's name.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Configuration {
    pub name: &'static str,
    pub recorder: Recorder,
    pub board: Board,
    /// The host's settings, as TOML.
    pub settings: &'static str,
}

const fn without_log(name: &'static str, recorder: Recorder) -> Configuration {
    Configuration { name, recorder, board: Board::Virt, settings: "" }
}

const fn recorded(name: &'static str, settings: &'static str) -> Configuration {
    Configuration { settings, ..without_log(name, Recorder::Ours(Mode::Protected)) }
}

pub const NATIVE: Configuration = without_log("native", Recorder::Ours(Mode::Native));
pub const AUDITD: Configuration = without_log("auditd", Recorder::Other);
pub const BPFTRACE: Configuration = without_log("bpftrace", Recorder::Other);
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

pub const CONFIGURATIONS: [Configuration; 14] = [
    NATIVE,
    AUDITD,
    BPFTRACE,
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

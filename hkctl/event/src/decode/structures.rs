//! Decodes the structures that calls pass by pointer, such as `open_how` and `rlimit`.

use hk_record::Structure;

use crate::{Bytes, Event, Field, Value, names, time};

const O_LARGEFILE: u32 = 0o40_0000;
const O_CLOEXEC: u32 = 0o200_0000;
const O_CREAT_OR_TMPFILE: u32 = 0o2000_0100;

#[rustfmt::skip]
const RESOURCES: [&str; 16] = [
    "CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS", "LOCKS",
    "SIGPENDING", "MSGQUEUE", "NICE", "RTPRIO", "RTTIME",
];

#[rustfmt::skip]
const BPF_COMMANDS: [&str; 37] = [
    "MAP_CREATE", "MAP_LOOKUP_ELEM", "MAP_UPDATE_ELEM", "MAP_DELETE_ELEM", "MAP_GET_NEXT_KEY",
    "PROG_LOAD", "OBJ_PIN", "OBJ_GET", "PROG_ATTACH", "PROG_DETACH", "PROG_TEST_RUN",
    "PROG_GET_NEXT_ID", "MAP_GET_NEXT_ID", "PROG_GET_FD_BY_ID", "MAP_GET_FD_BY_ID",
    "OBJ_GET_INFO_BY_FD", "PROG_QUERY", "RAW_TRACEPOINT_OPEN", "BTF_LOAD", "BTF_GET_FD_BY_ID",
    "TASK_FD_QUERY", "MAP_LOOKUP_AND_DELETE_ELEM", "MAP_FREEZE", "BTF_GET_NEXT_ID",
    "MAP_LOOKUP_BATCH", "MAP_LOOKUP_AND_DELETE_BATCH", "MAP_UPDATE_BATCH", "MAP_DELETE_BATCH",
    "LINK_CREATE", "LINK_UPDATE", "LINK_GET_FD_BY_ID", "LINK_GET_NEXT_ID", "ENABLE_STATS",
    "ITER_CREATE", "LINK_DETACH", "PROG_BIND_MAP", "TOKEN_CREATE",
];

#[rustfmt::skip]
const BPF_PROGRAMS: [&str; 33] = [
    "UNSPEC", "SOCKET_FILTER", "KPROBE", "SCHED_CLS", "SCHED_ACT", "TRACEPOINT", "XDP",
    "PERF_EVENT", "CGROUP_SKB", "CGROUP_SOCK", "LWT_IN", "LWT_OUT", "LWT_XMIT", "SOCK_OPS",
    "SK_SKB", "CGROUP_DEVICE", "SK_MSG", "RAW_TRACEPOINT", "CGROUP_SOCK_ADDR", "LWT_SEG6LOCAL",
    "LIRC_MODE2", "SK_REUSEPORT", "FLOW_DISSECTOR", "CGROUP_SYSCTL", "RAW_TRACEPOINT_WRITABLE",
    "CGROUP_SOCKOPT", "TRACING", "STRUCT_OPS", "EXT", "LSM", "SK_LOOKUP", "SYSCALL", "NETFILTER",
];

#[rustfmt::skip]
const BPF_MAPS: [&str; 34] = [
    "UNSPEC", "HASH", "ARRAY", "PROG_ARRAY", "PERF_EVENT_ARRAY", "PERCPU_HASH", "PERCPU_ARRAY",
    "STACK_TRACE", "CGROUP_ARRAY", "LRU_HASH", "LRU_PERCPU_HASH", "LPM_TRIE", "ARRAY_OF_MAPS",
    "HASH_OF_MAPS", "DEVMAP", "SOCKMAP", "CPUMAP", "XSKMAP", "SOCKHASH", "CGROUP_STORAGE",
    "REUSEPORT_SOCKARRAY", "PERCPU_CGROUP_STORAGE", "QUEUE", "STACK", "SK_STORAGE", "DEVMAP_HASH",
    "STRUCT_OPS", "RINGBUF", "INODE_STORAGE", "TASK_STORAGE", "BLOOM_FILTER", "USER_RINGBUF",
    "CGRP_STORAGE", "ARENA",
];

/// A constant's name, or its number if it has none.
fn constant(prefix: &str, names: &[&str], number: u32) -> Value {
    Value::text(
        names.get(number as usize).map_or(number.to_string(), |name| format!("{prefix}{name}")),
    )
}

fn list(bits: u64, names: crate::value::BitNames) -> Value {
    let mut list = Vec::<Bytes>::new();
    names(bits, &mut |name| list.push(name.as_bytes().into()));
    Value::Texts(list.into())
}

/// Formats a `timespec`. One that 64 bits of nanoseconds cannot hold is `@SECONDS`, as for `date`.
fn timespec(seconds: u64, nanos: u64) -> Option<Value> {
    const UTIME_NOW: u64 = (1 << 30) - 1;
    const UTIME_OMIT: u64 = (1 << 30) - 2;
    let seconds = seconds as i64;
    let unix =
        seconds.checked_mul(1_000_000_000).and_then(|whole| whole.checked_add_unsigned(nanos));
    match nanos {
        UTIME_OMIT => None,
        UTIME_NOW => Some(Value::text("now")),
        _ => Some(Value::text(unix.map_or(format!("@{seconds}"), time::rfc3339))),
    }
}

/// Adds the name of a `bpf` call's command, which is in a register.
#[inline]
pub(crate) fn name_command(event: &mut Event, name: &str) {
    if name == "bpf"
        && let Some(&command) = event.call.as_ref().and_then(|call| call.args().first())
    {
        event.set(Field::Command, constant("BPF_", &BPF_COMMANDS, command as u32));
    }
}

/// Adds a structure's fields to the event. Returns `None` if it is short, or the event is no call.
pub(crate) fn apply(event: &mut Event, kind: Structure, bytes: &[u8]) -> Option<()> {
    let word = |index: usize| Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?));
    let first = || Some(u32::from_le_bytes(*bytes.first_chunk()?));
    let (is_ring, call) = (event.op.is_some(), event.call.as_mut()?);
    match kind {
        // The kernel adds this flag to every open of a 64-bit program.
        Structure::OpenFlags => call.open_flags = Some(first()? & !O_LARGEFILE),
        Structure::OpenHow => {
            let given = first()? & if is_ring { !O_LARGEFILE } else { u32::MAX };
            // Another thread may have changed the user's copy, so it adds only what the kernel's lacks.
            let flags =
                call.open_flags.map_or(given, |used| used | given & (O_CLOEXEC | O_LARGEFILE));
            call.open_flags = Some(flags);
            if flags & O_CREAT_OR_TMPFILE != 0 {
                event.set(Field::NewMode, Value::text(format!("0{:03o}", word(1)?)));
            }
            if let resolve @ 1.. = word(2)? {
                event.set(Field::Resolve, list(resolve, names::resolve_flags));
            }
        }
        Structure::CloneFlags => call.clone_flags = word(0),
        Structure::FileTimes => {
            for (field, at) in [(Field::Atime, 0), (Field::Mtime, 2)] {
                let time = match bytes {
                    [] => Some(Value::text("now")),
                    _ => timespec(word(at)?, word(at + 1)?),
                };
                time.into_iter().for_each(|time| event.set(field, time));
            }
        }
        Structure::ClockTime => event.set(Field::NewTime, timespec(word(0)?, word(1)?)?),
        Structure::MountAttributes => {
            for (field, bits) in [(Field::Set, word(0)?), (Field::Clear, word(1)?)] {
                if bits != 0 {
                    event.set(field, list(bits, names::mount_attributes));
                }
            }
        }
        Structure::Bpf => {
            let (prefix, types, name) = match *call.args().first()? as u32 {
                0 => ("BPF_MAP_TYPE_", &BPF_MAPS[..], bytes.get(28..44)?),
                5 => ("BPF_PROG_TYPE_", &BPF_PROGRAMS[..], bytes.get(48..64)?),
                _ => return None,
            };
            event.set(Field::BpfType, constant(prefix, types, first()?));
            let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
            event.set(Field::BpfName, Value::text(name));
        }
        Structure::Capabilities => {
            for (index, field) in
                [Field::Effective, Field::Inheritable, Field::Permitted].into_iter().enumerate()
            {
                event.set(field, list(word(index)?, names::capabilities));
            }
        }
        Structure::Limit => {
            let resource = *call.args().get(usize::from(call.name() == "prlimit64"))?;
            event.set(Field::Resource, constant("RLIMIT_", &RESOURCES, resource as u32));
            for (field, limit) in [(Field::Soft, word(0)?), (Field::Hard, word(1)?)] {
                let text = if limit == u64::MAX { "unlimited".into() } else { limit.to_string() };
                event.set(field, Value::text(text));
            }
        }
    }
    Some(())
}

//! True paths, and what a call means.

use serde_json::json;

use super::{BOOT, step};
use crate::{record, records};

#[test]
fn every_call_through_a_link_has_the_path_that_it_reached() {
    let (_, log) = step("links");
    let both = |name: &str| ["link", "real"].map(|folder| format!("/tmp/{folder}/{name}"));
    for (call, name) in [
        ("fchmodat", "victim"),
        ("statx", "victim"),
        ("linkat", "victim"),
        ("renameat2", "hard"),
        ("unlinkat", "made"),
        ("unlinkat", "victim"),
        ("bind", "socket"),
        ("connect", "socket"),
    ] {
        let [given, real] = both(name);
        record!(log, "syscall": call, "path": given, "resolved": real, "ret": 0);
    }
    for (call, name) in [("linkat", "hard"), ("renameat2", "moved"), ("symlinkat", "soft")] {
        let [given, real] = both(name);
        record!(log, "syscall": call, "path2": given, "resolved2": real, "ret": 0);
    }
    for name in ["closed", "denied"] {
        let [given, real] = both(name);
        record!(log, "syscall": "openat", "path": given, "resolved": real, "errno": "EACCES", "created": null);
    }
    record!(log, "syscall": "mkdirat", "path": "/tmp/real/made", "as_given": "deep/../made", "created": true);
    let chown =
        record!(log, "comm": "odd-calls", "syscall": "fchownat", "resolved": "/tmp/real/ring");
    assert!(chown.text("path").starts_with("/proc/self/fd/"));
    assert_eq!(BOOT.host.count(&["--syscall", "fchmodat", "--path", "/tmp/real/victim"]), 1);
}

#[test]
fn a_file_has_the_owner_and_mode_that_the_call_found() {
    let (_, log) = step("links");
    let path = "/tmp/link/victim";
    record!(log, "syscall": "fchmodat", "path": path, "mode": "0100644", "owner_uid": 5, "owner_gid": 6);
    record!(log, "syscall": "unlinkat", "path": path, "mode": "0104755", "owner_uid": 5);
    record!(log, "syscall": "renameat2", "path": "/tmp/link/hard", "mode": "0104755");
}

#[test]
fn io_uring_has_true_paths_and_flags_too() {
    let (_, log) = step("links");
    record!(log, "op": "openat", "resolved": "/tmp/real/ring", "flags": ["O_WRONLY", "O_CREAT"], "created": true);
    record!(log, "op": "renameat", "resolved": "/tmp/real/ring", "resolved2": "/tmp/real/rung");
    record!(log, "op": "unlinkat", "path": "/tmp/link/rung", "resolved": "/tmp/real/rung");
}

#[test]
fn a_bind_mount_leads_to_its_source_in_any_namespace() {
    let (_, log) = step("mounts");
    record!(log, "syscall": "mkdirat", "path": "/tmp/box/data/made-inside", "resolved": "/srv/volume/made-inside");
    record!(log, "syscall": "mount", "path": "/tmp/bound", "path2": "/srv/volume", "flags": ["MS_BIND"]);
    let (bound, source) = ("/tmp/bound/on-host", "/srv/volume/on-host");
    record!(log, "syscall": "openat", "path": bound, "resolved": source, "created": true);
    record!(log, "syscall": "write", "path": bound, "resolved": source);
    record!(log, "syscall": "unlinkat", "path": "/tmp/to-bound/on-host", "mounted": bound, "resolved": source);
    record!(log, "comm": "odd-calls", "syscall": "openat", "path": "/etc/hostname", "resolved": null);
}

#[test]
fn a_path_that_the_host_lacks_cannot_be_taken_for_the_hosts() {
    let (_, log) = step("mounts");
    let open = record!(log, "syscall": "openat", "path": "/tmp/private/unseen");
    assert_eq!(open["resolved"], format!("mnt:[{}]/tmp/private/unseen", open["mount_namespace"]));
    let path = record!(log, "comm": "odd-calls", "syscall": "openat", "created": true).text("path");
    assert!(path.starts_with("detached:[0:") && path.ends_with("]/unattached"), "{path}");
    record!(log, "syscall": "write", "path": "/tmp/attached/unattached");
}

#[test]
fn a_mount_has_its_options_and_both_its_places() {
    let (_, log) = step("mounts");
    record!(log, "syscall": "mount", "filesystem": "tmpfs", "options": "size=1m,noswap", "flags": ["MS_NOSUID"]);
    record!(log, "syscall": "fsconfig", "name": "size", "value": "7340032");
    record!(log, "syscall": "fsconfig", "name": "password", "value": null);
    record!(log, "syscall": "mount_setattr", "set": ["MOUNT_ATTR_NOEXEC"], "clear": ["MOUNT_ATTR_NOSUID"]);
    record!(log, "syscall": "move_mount", "path2": "/tmp/attached", "ret": 0);
    record!(log, "syscall": "move_mount", "path": "/etc/pam.d", "path2": "/etc", "resolved2": null);
}

#[test]
fn an_overlay_leads_to_the_layer_that_the_call_used() {
    let (_, log) = step("overlays");
    record!(log, "comm": "cat", "syscall": "openat", "resolved": "/srv/lower/read");
    record!(log, "comm": "cat", "syscall": "openat", "resolved": "/srv/lower/written");
    record!(log, "comm": "sh", "syscall": "openat", "resolved": "/srv/upper/written", "created": null);
    record!(log, "syscall": "write", "resolved": "/srv/upper/written", "ret": 4);
    record!(log, "syscall": "mkdirat", "resolved": "/srv/upper/folder");
    record!(log, "syscall": "fchmodat", "ret": 0, "resolved": null);
}

#[test]
fn a_rename_leaves_no_stale_path() {
    let (_, log) = step("renames");
    for (len, folder, program) in
        [(1, "old", "odd-calls"), (2, "new", "odd-calls"), (3, "new", "other")]
    {
        let (cwd, exe) = (format!("/tmp/{folder}/work"), format!("/tmp/{folder}/bin/{program}"));
        record!(log, "syscall": "write", "ret": len, "path": format!("{cwd}/near"), "cwd": cwd, "exe": exe);
    }
    record!(log, "syscall": "write", "ret": 2, "path": "/tmp/far");
}

#[test]
fn an_open_has_its_flags_and_says_whether_it_made_the_file() {
    let (_, log) = step("structures");
    let flags = ["O_WRONLY", "O_CREAT", "O_TRUNC", "O_CLOEXEC"];
    let opens = records!(log, "syscall": "openat2", "flags": flags, "new_mode": "0640", "resolve": ["RESOLVE_NO_SYMLINKS"]);
    assert_eq!(
        json!(Vec::from_iter(opens.iter().map(|open| &open["created"]))),
        json!([true, null])
    );
    record!(log, "syscall": "openat", "flags": ["O_RDWR", "O_TMPFILE"], "created": true);
}

#[test]
fn the_structures_that_decide_a_call_are_recorded() {
    let (_, log) = step("structures");
    record!(log, "syscall": "utimensat", "atime": null, "mtime": "2001-09-09T01:46:40.000000005Z");
    record!(log, "syscall": "clone3", "flags": ["CLONE_NEWUTS"]);
    record!(log, "syscall": "prlimit64", "resource": "RLIMIT_CORE", "soft": "7", "hard": "unlimited");
    record!(log, "command": "BPF_MAP_CREATE", "bpf_type": "BPF_MAP_TYPE_ARRAY", "bpf_name": "hideout");
    record!(log, "syscall": "capset", "effective": ["CAP_KILL"], "permitted": ["CAP_KILL", "CAP_NET_RAW"], "inheritable": []);
    record!(log, "syscall": "getppid", "capabilities": ["CAP_KILL"]);
    record!(log, "syscall": "clock_settime", "new_time": "2033-05-18T03:33:20.000000000Z");
}

//! Programs, their logs, and whose they are.

use serde_json::json;

use super::{BOOT, step};
use crate::{record, records};

#[test]
fn a_log_is_one_by_any_of_its_names_and_nothing_binary_is() {
    let lines = records!(step("logs").1, "kind": "app");
    let lines = lines.iter().filter(|line| line["path"] != "/var/log/split.log");
    let expected = json!([
        ["/var/log/shop/shop.log", "/srv/logs/shop.log", "order 17 refused\n"],
        ["/srv/elsewhere/app.log", null, "by a link\n"],
        ["/var/log/volume.log", null, "by a volume\n"],
        ["/var/log/stray.log", null, "a stray \0 does not hide a line\n"],
    ]);
    assert_eq!(
        json!(Vec::from_iter(lines.map(|it| [&it["path"], &it["resolved"], &it["message"]]))),
        expected
    );
}

#[test]
fn a_search_sees_a_line_that_came_in_several_writes() {
    let (_, log) = step("logs");
    record!(log, "message": "afresh\n", "line": null);
    let found = BOOT.host.records(&["--kind", "app", "--text", "Failed password"]);
    assert_eq!(found.len(), 1);
    record!(found, "message": " admin\n", "line": "Failed password for admin\n");
}

#[test]
fn the_kernels_log_is_recorded_and_tells_a_programs_lines_from_its_own() {
    step("kernel_log");
    let lines = records!(BOOT.records, "kind": "system", "event": "kernel_log", "pid": null);
    record!(BOOT.records, "event": "kernel_log", "message": "from a program", "severity": "warning", "facility": 1);
    assert!(
        lines
            .iter()
            .any(|it| it.text("message").starts_with("sysrq: HELP") && it["facility"].is_null())
    );
}

#[test]
fn a_program_that_the_kernel_starts_is_recorded() {
    let (_, log) = step("kernel_programs");
    let exec = record!(log, "kind": "system", "event": "kernel_exec", "path": "/tmp/helper", "error": null, "unanswered": null);
    assert_eq!(exec["argv"], json!(["/tmp/helper", "signal", "11"]));
    assert_eq!((exec.text("sha256").len(), exec.text("interpreter")), (64, "/usr/bin/dash"));
    record!(log, "syscall": "execve", "path": "/usr/bin/touch", "ppid": exec["pid"]);
}

#[test]
fn an_exec_has_the_loaders_variables_however_they_are_hidden() {
    let (_, log) = step("variables");
    record!(log, "path": "/usr/bin/true", "truncated": true, "env": { "LD_PRELOAD": "libc.so.6" });
    record!(log, "argv": ["doubled"], "env": { "LD_LIBRARY_PATH": "/first:/last" });
}

#[test]
fn a_hash_ends_with_its_mount() {
    let (sums, log) = step("hashes");
    let runs = records!(log, "syscall": "execve", "path": "/tmp/mounted/run");
    assert_eq!(runs[0]["inode"], runs[1]["inode"]);
    let hashes = Vec::from_iter(runs.iter().map(|run| run.text("sha256")));
    assert_eq!(hashes, Vec::from_iter(sums.lines().map(|line| &line[..64])));
}

#[test]
fn the_work_of_hashing_is_bounded_by_what_is_mapped_and_what_has_changed() {
    let (page, log) = step("compiler");
    let page: u64 = page.parse().unwrap();
    let hashes = records!(log, "event": "hash", "path": "/memfd:jit");
    let (parts, whole): (Vec<_>, Vec<_>) =
        hashes.into_iter().partition(|hash| hash["role"] == "mapping");
    assert_eq!(parts.len(), 6);
    for part in &parts {
        let expected = json!([format!("{:#x}", 2 * page), page, parts[0]["sha256"]]);
        assert_eq!(json!([part["offset"], part["length"], part["sha256"]]), expected);
    }
    record!(log, "event": "hash", "path": "/tmp/holes", "length": page);
    // The file rests for 1.7 s after each, and an emulated CPU may stall for as long.
    assert!((1..10).contains(&whole.len()), "{}", whole.len());
}

#[test]
fn a_process_has_its_innermost_container_and_its_unit_under_both_versions_of_cgroups() {
    let (_, log) = step("cgroups");
    let id = |number| format!("{number:064}");
    record!(log, "path": "/tmp/in-nested", "container": id(2), "unit": format!("docker-{}.scope", id(1)));
    record!(log, "path": "/tmp/in-version-1", "container": id(3), "cgroup": format!("/docker/{}", id(3)));
    record!(log, "path": "/tmp/in-service", "container": null, "unit": "shop.service");
}

#[test]
fn a_user_has_the_name_that_its_container_or_the_directory_service_gives_it() {
    let (_, log) = step("own_accounts");
    record!(log, "path": "/tmp/jail/as-web", "uid": 1000, "user": "web", "host_user": "alice");
    record!(log, "path": "/tmp/jail/as-db", "uid": 1001, "user": "db", "host_user": null);
    record!(step("directory").1, "path": "/as-carol", "uid": 5000, "user": "carol");
}

#[test]
fn a_new_account_has_its_name() {
    let (_, log) = step("accounts");
    record!(log, "event": "user_add", "operation": "adding user", "account": "eve", "account_id": 0);
}

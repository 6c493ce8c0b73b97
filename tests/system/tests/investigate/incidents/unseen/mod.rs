//! Three break-ins whose author had not seen the rules. `docs/detect.md` has what the first run found.

use hk_system_tests::{Host, must};

use super::{alerts, assert_fired};

const PACKAGES: &str = "busybox-static curl fcgiwrap netcat-openbsd nginx-light openssh-client \
                        openssh-server runc sudo";

/// Checks the rules that fire, and what the report and the trace of a file say of the way in.
fn check(name: &str, script: &str, rules: &str, headline: &str, [file, way_in]: [&str; 2]) {
    let host = Host::new(name).packages(PACKAGES);
    host.run(&[include_str!("common.sh"), script].concat());
    assert_fired(&alerts(&host, "medium"), rules);

    let report = host.state.join("report.html");
    host.hkctl(&["report"]).arg("--out").arg(&report).ok();
    assert!(must(std::fs::read_to_string(&report)).contains(headline), "{report:?}");
    let trace = host.hkctl(&["trace", file]).ok();
    assert!(trace.contains(way_in) && trace.lines().count() < 100, "{trace}");
}

#[test]
#[ignore = "slow"]
fn through_a_service() {
    check(
        "unseen-service",
        include_str!("service.sh"),
        "service_starts_shell service_downloads shell_on_socket service_writes_script setuid_bit_set \
         unknown_program_becomes_root service_reads_secret service_changes_system file_uploaded \
         service_removes_log",
        "through requests from 203.0.113.66 to nginx",
        ["/etc/cron.d/fontconfig-cache", "accepted 203.0.113.66:"],
    );
}

#[test]
#[ignore = "slow"]
fn through_a_stolen_login() {
    check(
        "unseen-login",
        include_str!("login.sh"),
        "search_for_credentials ssh_key_added shell_through_sudo_tool root_twin_added pam_changed \
         private_key_read times_forged login_log_wiped",
        "through the login of devon from 203.0.113.77",
        ["/var/tmp/.sess/k", "accepted 203.0.113.77:"],
    );
}

#[test]
#[ignore = "slow"]
fn out_of_a_container() {
    check(
        "unseen-container",
        include_str!("container.sh"),
        "program_from_shared_folder environment_read container_enters_namespace shell_connects_out \
         program_poses_as_kernel_thread boot_script_changed preload_changed login_log_wiped",
        "In the container mnt:[",
        ["/etc/ld.so.preload", "/tinyfmt/postinstall"],
    );
}

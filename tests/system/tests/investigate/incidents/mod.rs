//! Break-ins amid load, and an ordinary day, on one kind of server. The demo is the third break-in.

mod unseen;

use std::sync::LazyLock;

use hk_system_tests::{Host, Record, must};

use crate::readers::{assert_fits_a_laptop, section};

const PACKAGES: &str = "apt busybox-static cron curl libc-bin logrotate nginx-light \
                        openssh-client openssh-server php8.2-fpm runc sudo";

fn play(name: &str, script: &str) -> Host {
    let host = Host::new(name).packages(PACKAGES).settings("[capture]\nexclude_users = [2000]");
    host.run(&[include_str!("server.sh"), script].concat());
    host
}

pub static SERVICE: LazyLock<Host> = LazyLock::new(|| play("service", include_str!("service.sh")));

/// When the server had been set up.
fn beginning(host: &Host) -> String {
    host.records(&["--path", "/begin"])[0].text("time").into()
}

fn alerts(host: &Host, level: &str) -> Vec<Record> {
    let words = ["detect", "--format", "json", "--level", level, "--since", &beginning(host)];
    host.hkctl(&words).ok().lines().map(Record::parse).collect()
}

#[track_caller]
pub fn assert_fired(alerts: &[Record], names: &str) {
    let fired: Vec<_> = alerts.iter().map(|alert| alert.text("rule_name")).collect();
    let missed: Vec<_> = names.split(' ').filter(|name| !fired.contains(name)).collect();
    assert!(missed.is_empty(), "{missed:?} are not among {fired:?}");
}

/// Checks that the report opens with the intruder, and none of the visitors.
#[track_caller]
fn assert_reported(host: &Host, wanted: &[(&str, &str)]) {
    let file = host.state.join("report.html");
    host.hkctl(&["report"]).arg("--out").arg(&file).ok();
    assert_fits_a_laptop(&file);
    let page = must(std::fs::read_to_string(&file));
    let headline = page.split_once("<h2>").unwrap().1;
    assert!(headline.starts_with("An incident, through requests from 203.0.113.7"), "{file:?}");
    for (id, text) in wanted {
        let section = section(&page, id);
        assert!(
            section.contains(text) && !section.contains("198.51.100.2"),
            "{text:?} in {id} of {file:?}"
        );
    }
}

#[test]
fn each_step_through_a_service_raises_an_alert() {
    assert_fired(
        &alerts(&SERVICE, "medium"),
        "service_writes_script service_starts_shell service_runs_discovery service_gains_root \
         service_downloads program_poses_as_kernel_thread root_twin_added ssh_key_added \
         cron_changed service_reads_secret service_runs_relay times_forged service_removes_log",
    );
}

#[test]
fn a_short_trace_names_the_request_that_uploaded_the_web_shell() {
    let trace = SERVICE.hkctl(&["trace", "/var/www/shop/uploads/cat.php"]).ok();
    for wanted in
        ["accepted 203.0.113.7:", "POST /upload.php", "useradd", "sent to 198.51.100.9:4444"]
    {
        assert!(trace.contains(wanted), "{wanted}: {trace}");
    }
    assert!(trace.lines().count() < 100 && !trace.contains("accepted 198.51.100."), "{trace}");
    assert!(SERVICE.count(&["--event", "accept"]) > 3000);
}

#[test]
fn the_report_opens_with_the_web_shell() {
    let wanted = [
        ("leads", "uploads/cat.php"),
        ("graph", ">198.51.100.9:4444</text>"),
        ("files", "/etc/cron.d/kworker"),
        ("accounts", "user_add"),
        ("sent", "/var/tmp/font.woff, /etc/shadow"),
    ];
    assert_reported(&SERVICE, &wanted);
}

#[test]
#[ignore = "slow"]
fn a_way_out_of_a_container_is_found_and_reported() {
    let host = play("container", include_str!("container.sh"));
    assert_fired(
        &alerts(&host, "medium"),
        "service_downloads container_makes_device container_mounts_disk container_changes_root \
         container_reads_host_secret service_runs_relay setuid_shell_made container_changes_host \
         container_sets_kernel_helper",
    );
    assert_reported(&host, &[("files", "rescue-net.service"), ("sent", "198.51.100.9:4444")]);
}

#[test]
#[ignore = "slow"]
fn nothing_of_level_high_fires_on_an_ordinary_day() {
    let host = play("ordinary-day", include_str!("ordinary-day.sh"));
    let grave = alerts(&host, "high");
    assert!(grave.is_empty(), "{grave:#?}");
    assert_fired(&alerts(&host, "medium"), "user_added cron_changed");
}

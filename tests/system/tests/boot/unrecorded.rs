//! Boots that have no log, or in which recording never starts.

use hk_system_tests::machine::files;
use hk_system_tests::{BootChain, Host, Loader, Mode, Part, Record, must};

use crate::{NO_LINUX, lenient, remote};

#[test]
#[ignore = "slow"]
fn the_settings_can_let_linux_start_without_the_log_disk() {
    let mut host = Host::new("no-disk").settings(&lenient(1));
    host.log_device = None;
    BootChain::install(&mut host);
    let live = host.boot();
    // More than the pool holds: with no log to wait for, `block` must not hold anyone.
    live.sh("dd if=/dev/zero of=/dev/null bs=1 count=200000 status=none");
    live.wait_for_console("starting Linux with no log");
    live.power_off();
}

#[test]
#[ignore = "slow"]
fn the_settings_say_whether_linux_starts_when_the_daemon_is_refused() {
    let mut host = Host::new("changed-daemon");
    host.loader = Loader::UBoot;
    // The locked loader would refuse the whole image first.
    let change_daemon = |host: &mut Host| {
        let path = host.state.join("changed.img");
        must(host.write_image(&path));
        let (mut image, daemon) = (must(files::read(&path)), Part::Daemon.get());
        let start = &must(files::read(&must(daemon)))[..4096];
        let page = image.chunks(4096).position(|page| page == start).unwrap();
        image[page * 4096] ^= 1;
        host.image = Some(host.write("changed.img", image));
    };
    change_daemon(&mut host);
    let console = host.start().wait_until_stopped();
    assert!(console.contains("REFUSED: the daemon") && console.contains(NO_LINUX), "{console}");

    host.set_settings(&lenient(1));
    change_daemon(&mut host);
    let live = host.boot();
    live.wait_for_console("starting Linux with no log");
    live.power_off();
}

#[test]
#[ignore = "slow"]
fn when_the_probes_do_not_load_status_says_so_and_the_log_too() {
    let mut host = Host::new("no-probes").reachable();
    host.mode = Mode::MonitorOnly;
    host.copies = Vec::from([Part::Module, Part::Agent].map(|part| must(part.get())));
    let live = host.boot();
    let error = live.sh("insmod /opt/in/hitchhiker.ko; ! /opt/in/hk-agent start 2>&1");
    assert!(error.contains("probes.o"), "{error}");
    live.sh("until ss -Hltn | grep -q :4242; do pgrep hk-agent; sleep 0.1; done");
    let status = remote(&host, &live, &["status", "--format", "json"]).exits(3).stdout;
    assert_eq!(Record::parse(&status)["problems"][0]["code"], "not_started", "{status}");
    live.power_off();
    assert_eq!(host.count(&["--event", "recording_never_started"]), 1);
}

//! A real kernel with no EL2: its module, its agent, and the calls that wait.

use hk_system_tests::machine::recorder::Invitation;
use hk_system_tests::machine::{Board, demo};
use hk_system_tests::{Host, Live, Record, must};

use crate::network::Weather;
use crate::site::Site;

fn vm(name: &str) -> Host {
    Host::new(name).cpus(2).with(|machine| machine.board = Board::Vm)
}

fn with_site(mut host: Host, flags: &[&str]) -> (Host, Site) {
    let site = Site::within(host.state.clone());
    let token = must(site.installation.add(&host, flags));
    host.recorder = Some(Invitation { port: site.network.address.port(), token });
    host.restarts = true;
    (host, site)
}

/// Starts the command, and returns whether it comes to wait for the recorder before it ends.
fn waits(live: &Live, command: &str) -> bool {
    let watch = "while [ -e /proc/$! ]; do if grep -qs hk_wait /proc/$!/wchan; then echo waits; break; fi; done";
    live.sh(&format!(
        "{command} >/dev/null 2>&1 &
{watch}"
    )) == "waits
"
}

/// Waits until the recorder has all that the guest has done.
fn catch_up(site: &Site, live: &Live, mark: &str) {
    live.sh(&format!("echo {mark} >>/var/log/marks"));
    crate::wait_until("the mark arrived", || {
        assert!(!live.has_ended(), "{}", live.console());
        !site.records("guest", &["--kind", "app", "--text", mark]).is_empty()
    });
}

#[test]
fn the_demos_evidence_survives_at_the_recorder() {
    let host = vm("demo");
    let mut transcript = Vec::new();
    must(demo::play(&host, &mut transcript));
    let cover_up = host.records(&["--login-user", "alice", "--syscall", "unlinkat,finit_module"]);
    assert!(cover_up.iter().any(|call| call.text("path").ends_with("/auth.log")), "{cover_up:#?}");
    // The module stopped the recording, so its load has no result. It waited for this record.
    let load = cover_up.last().unwrap();
    assert_eq!((load.text("path"), load.get("ret")), ("/opt/hitchhiker/hostile.ko", None));
    let trace = host.hkctl(&["trace", demo::STOLEN]).ok();
    assert!(
        trace.contains("/srv/secrets/payroll.txt") && trace.contains("127.0.0.1:4444"),
        "{trace}"
    );
}

#[test]
fn a_guest_is_recorded_whole_through_a_hung_link_a_cut_and_a_reboot() {
    let (host, site) = with_site(vm("life"), &["--wait", "10s", "--spool", "1M"]);
    let live = host.boot();
    site.wait_for("link_up", 1);
    live.sh("install -m 4755 /usr/bin/true /tmp/setuid; cp /usr/bin/true /tmp/plain; /tmp/plain
         for cpu in 0 1; do taskset -c $cpu repeat-call getpid 20000 & done; wait");

    let calls = [
        ("/tmp/plain", false),
        ("setpriv --reuid 1000 /tmp/plain", true),
        ("setpriv --inh-caps +chown /tmp/plain", true),
        ("/tmp/setuid", true),
        ("kexec -c -u", true),
        ("load-bpf write-user", true),
        ("modprobe dummy", true),
    ];
    for (round, (call, must_wait)) in calls.into_iter().enumerate() {
        catch_up(&site, &live, &format!("round-{round}"));
        site.network.set(Weather::Held);
        assert_eq!(waits(&live, call), must_wait, "{call}");
        site.network.set(Weather::Clear);
    }
    // A link that never answers holds a call only until the time-out.
    catch_up(&site, &live, "before-the-hang");
    site.network.set(Weather::Held);
    live.sh("/tmp/setuid");

    live.sh(
        "echo 10.0.2.100 recorder >>/etc/hosts; echo recorder >/var/lib/hitchhiker-link/recorder",
    );
    site.network.set(Weather::Cut);
    live.wait_for_console("records are being spooled");
    live.sh("setpriv --reuid 1000 touch /tmp/while-cut");
    live.reboot();
    // More than the spool and the agent's memory hold.
    live.sh("tr -d '\\0' </dev/urandom | dd of=/var/log/noise bs=32K count=400 iflag=fullblock status=none");
    site.network.set(Weather::Clear);
    crate::wait_until("the gap arrived", || !site.events("guest", "spool_full").is_empty());
    assert_eq!(site.events("guest", "sequence_broken"), []);

    // An agent that is killed leaves a trace, and another takes over in the same boot.
    live.sh("cd /sys/fs/cgroup; mkdir doomed; pgrep hk-agent >doomed/cgroup.procs; echo 1 >doomed/cgroup.kill
         while pgrep hk-agent; do sleep 0.1; done
         setsid hk-agent start >/dev/console 2>&1");
    catch_up(&site, &live, "taken-over");
    live.power_off();
    site.recorder.stop();

    assert_eq!(host.count(&["--comm", "repeat-call", "--syscall", "getpid"]), 40_000);
    let touched = &host.records(&["--path", "/tmp/while-cut", "--syscall", "openat"])[0];
    assert_eq!((&touched["boot"], &touched["spooled"]), (&1.into(), &true.into()));
    let (kept, gaps) = (
        host.count(&["--kind", "app", "--path", "/var/log/noise"]),
        host.records(&["--event", "spool_full"]),
    );
    let lost: i64 = gaps.iter().map(|gap| gap.number("lost")).sum();
    assert!(kept < 400 && lost >= 400 - kept as i64, "{kept} kept, {gaps:#?}");
    assert!(gaps.iter().all(|gap| gap["boot"] == 2), "{gaps:#?}");
    let system = host.records(&["--kind", "system"]);
    let boots = |event: &str| {
        Vec::from_iter(
            system.iter().filter(|it| it["event"] == event).map(|it: &Record| it.number("boot")),
        )
    };
    assert_eq!(["shutdown", "unclean_stop"].map(boots), [vec![1, 2], vec![]]);
    assert!(system.iter().any(|it| it["action"] == "agent_killed" && it["boot"] == 2));
}

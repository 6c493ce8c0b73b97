//! The real daemon under the monitor: changed, crashed, and cut off.

use std::fs;
use std::path::PathBuf;

use hk_abi::daemon::{BOOT_INFO, Call};
use hk_system_tests::{Hkctl, Host, Live};
use xtask::Part;

const MARKER: &str = "/tmp/marker";

/// A boot image with `daemon` in it.
fn image_with(host: &Host, daemon: &[u8]) -> PathBuf {
    let image = host.state.join("image");
    let monitor = Part::Monitor.get().unwrap();
    let command = Hkctl::new(&["image", "--unsigned", "--monitor"]).arg(monitor).arg("--daemon");
    command.arg(host.write("daemon", daemon)).arg("--out").arg(&image).ok();
    image
}

fn daemon() -> Vec<u8> {
    fs::read(Part::Daemon.get().unwrap()).unwrap()
}

/// The daemon, with a detour at each of its calls. Its first life crashes once it has made a
/// mebibyte of the ring durable, just before releasing that. Later lives crash at a drain.
fn crashing_daemon() -> Vec<u8> {
    const HVC: u32 = 0xD400_0002;
    const UDF: u32 = 0;
    let branch =
        |from: usize, to: usize| 0x1400_0000 | (to.wrapping_sub(from) as u32 & 0x03FF_FFFF);
    // `ccmp w4, #CALL, #0, eq`, and the same with `ne`.
    let and_call_is = |call: Call| 0x7A40_0880 | (call as u32 & 0x1F) << 16;
    let or_else_call_is = |call: Call| and_call_is(call) | 1 << 12;
    let skip_if_unequal = |count: u32| 0x5400_0001 | (count + 1) << 5;
    // x4 to x6 and the flags are free before a call, whose results replace them.
    let detour = [
        0x1200_1004,                                 // and w4, w0, #0x1f
        0xD2A0_0005 | (BOOT_INFO as u32 >> 16) << 5, // mov x5, #BOOT_INFO
        0xB940_04A5,                                 // ldr w5, [x5, #4]: the restarts
        0x7100_00BF,                                 // cmp w5, #0
        and_call_is(Call::Release),
        skip_if_unequal(3),
        0xD354_FC26, // lsr x6, x1, #20
        0xB400_0046, // cbz x6, past the crash
        UDF,
        0x7100_00BF, // cmp w5, #0
        or_else_call_is(Call::Ring),
        HVC,
        skip_if_unequal(2),
        0xB400_0043, // cbz x3, past the crash
        UDF,
    ];
    let mut words: Vec<u32> =
        daemon().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    for call in 0..words.len() {
        if words[call] == HVC {
            words[call] = branch(call, words.len());
            words.extend(detour);
            words.push(branch(words.len(), call + 1));
        }
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn disk_holds(host: &Host, text: &str) -> bool {
    let status = std::process::Command::new("grep").args(["-qaF", text]).arg(host.log()).status();
    status.unwrap().success()
}

/// Starts a load that never ends, sees a marker become durable under it, and kills QEMU.
fn kill_under_load(host: &Host, live: &Live, boot: u32) {
    let load = live.spawn("echo loading; while :; do spread-getpid 20000; done");
    load.wait_for("loading").unwrap();
    live.sh(&format!("spread-getpid 5000; : > {MARKER}"));
    host.wait_for_record(live, &["--boot", &boot.to_string(), "--path", MARKER], |_| true);
    live.cut_power();

    let said = host.hkctl(&["verify"]).ok();
    assert!(said.contains("unclean stop"), "{said}");
}

/// The boots whose marker is in the log.
fn marked_boots(host: &Host) -> Vec<i64> {
    let mut boots: Vec<_> =
        host.records(&["--path", MARKER]).iter().map(|record| record.number("boot")).collect();
    boots.dedup();
    boots
}

#[test]
fn a_changed_daemon_is_refused() {
    let mut host = Host::new("changed").with(|machine| machine.log_size = "16M".into());
    let (daemon, path) = (daemon(), image_with(&host, &daemon()));
    let mut image = fs::read(&path).unwrap();
    let start = image.chunks(4096).position(|page| page == &daemon[..4096]).unwrap() * 4096;
    image[start + daemon.len() - 1] ^= 1;
    host.image = Some(host.write("image", image));
    host.provision().unwrap();
    let before = fs::read(host.log()).unwrap();

    let console = host.start().wait_until_stopped();
    assert!(
        console.lines().any(|line| line.contains("daemon") && line.contains("SHA-256")),
        "{console}"
    );
    assert!(!console.contains("Booting Linux") && fs::read(host.log()).unwrap() == before);
}

#[test]
#[ignore = "slow"]
fn without_a_log_disk_linux_starts_only_if_the_settings_allow_it() {
    let mut host = Host::new("no-disk").with(|machine| machine.log_device = None);
    let console = host.start().wait_until_stopped();
    assert!(
        console.contains("no log to write to") && !console.contains("Booting Linux"),
        "{console}"
    );

    host.set_settings("[boot]\nrequire_log = false");
    let live = host.boot();
    assert_eq!(live.sh("echo running"), "running\n");
    assert!(live.console().contains("with no log"), "{}", live.console());
}

#[test]
fn crashes_and_power_cuts_lose_nothing() {
    const CALLS: u64 = 50_000;
    let mut host = Host::new("crashes").with(|machine| machine.log_size = "128M".into());
    host.image = Some(image_with(&host, &crashing_daemon()));
    let live = host.boot();
    // The text's 1.9 MiB make sure of the mebibyte, however short the calls' records are.
    live.sh(&format!(
        "spread-getpid {CALLS}; seq 300000 | dd of=/var/log/filler obs=1k status=none"
    ));
    host.wait_for_record(&live, &["--event", "daemon_restarted"], |record| {
        record["verified"] == true
    });
    live.power_off();
    assert!(live.console().contains("stays stopped"), "{}", live.console());
    assert!(disk_holds(&host, "HKDUMP"), "the monitor wrote a dump");
    assert!(!disk_holds(&host, "power_off"), "the dump is encrypted");

    host.image = None;
    let live = host.boot();
    assert!(!disk_holds(&host, "HKDUMP"), "the dump is wiped");
    assert_eq!(
        host.count(&["--boot", "1", "--comm", "spread-getpid", "--syscall", "getpid"]),
        CALLS
    );
    let filler: String = host
        .records(&["--path", "/var/log/filler", "--kind", "app"])
        .iter()
        .map(|record| record.text("message"))
        .collect();
    assert!(
        filler.replace('\n', "") == (1..=300_000).map(|line| line.to_string()).collect::<String>()
    );
    let system = host.records(&["--kind", "system"]);
    let event = |name: &str| system.iter().find(|record| record["event"] == name).expect(name);
    assert_eq!(
        (event("power_off").number("boot"), &event("power_off")["verified"]),
        (1, &false.into())
    );
    assert_eq!(event("dump_recovered")["bytes_lost"], 0);

    kill_under_load(&host, &live, 2);
    kill_under_load(&host, &host.boot(), 3);
    assert_eq!(marked_boots(&host), [2, 3]);
    assert!(host.hkctl(&["verify"]).ok().contains("boot 2 ended in an unclean stop"));
}

#[test]
#[ignore = "slow"]
fn ten_power_cuts_under_load_keep_every_durable_record() {
    let host = Host::new("cuts").with(|machine| machine.log_size = "1G".into());
    (1..=10).for_each(|boot| kill_under_load(&host, &host.boot(), boot));
    assert_eq!(marked_boots(&host), Vec::from_iter(1..=10));
}

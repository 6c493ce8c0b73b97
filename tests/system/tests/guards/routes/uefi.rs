//! The usual routes on the board `virt-uefi`, those that its firmware adds, and what Linux keeps of
//! that firmware. They share one boot, with Secure Boot on.

use std::sync::LazyLock;
use std::time::SystemTime;

use hk_system_tests::machine::{Board, files, uefi};
use hk_system_tests::{Host, Record, must};

use super::memory::{load, store};
use super::{Campaign, GROUPS, Group, Scene, with_devices};
use crate::intruder::break_in;
use crate::memory::Memory;
use crate::siege::{GRAFFITI, Route};

const VARIABLES: u64 = 0x0400_0000;
const CLOCK: u64 = 0x0901_0000;
const FW_CFG: u64 = 0x0902_0000;

/// What Linux makes of its firmware, one `NAME=VALUE` to a line.
const FACTS: &str = r#"
echo clock=$(cat /sys/class/rtc/rtc0/since_epoch)
echo rtc=$(cut -d' ' -f1 /sys/class/rtc/rtc0/name)
echo vendor=$(cat /sys/class/dmi/id/sys_vendor)
echo cpus=$(nproc)
echo messages=$(grep -c 'ITS.*virtio' /proc/interrupts)
echo warnings=$(dmesg | grep -cE 'WARNING:|Firmware Bug|ACPI.*Error|Oops')
echo variables=$({ modprobe efivarfs && mount -t efivarfs none /mnt; } 2>/dev/null && echo yes || echo no)
modprobe -qa virtio_mmio qemu_fw_cfg
echo unlisted=$(ls /sys/bus/platform/drivers/{virtio-mmio,fw_cfg} | grep -cE 'LNRO|QEMU')
"#;

struct Boot {
    campaign: Campaign,
    facts: String,
    /// The build machine's clock before the boot and after the facts.
    times: [u64; 2],
    /// The flash when Linux had started, and when it had ended.
    variables: [Vec<u8>; 2],
    notes: Vec<Record>,
    began: i64,
}

static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    let host = Host::new("uefi").cpus(2).with(|machine| machine.board = Board::VirtUefi);
    let mut host = with_devices(host).reachable();
    Memory::expose(&mut host);
    let now = || must(SystemTime::UNIX_EPOCH.elapsed()).as_secs();
    let flash = || must(files::read(&must(uefi::variables(&host))));

    let before = now();
    let live = break_in(&host);
    let first_flash = flash();
    let facts = live.sh(FACTS);
    let times = [before, now()];
    live.wait_for_console("the settings list no device at 0x902");
    host.wait_until_listening(&live);
    live.sh(&super::begin());
    let mut groups = GROUPS.to_vec();
    groups.retain(|(name, _)| *name != "withheld");
    groups.insert(0, ("withheld", withheld as Group));
    let mut campaign = Campaign::run(&Scene::new(&host, &live), &groups);
    live.power_off();

    campaign.read_log(&host);
    let notes = ["boot", "power_off"].map(|event| host.records(&["--event", event])).concat();
    let began = campaign.began();
    Boot { campaign, facts, times, variables: [first_flash, flash()], notes, began }
});

fn withheld(scene: &Scene) -> Vec<Route> {
    let devices = [
        ("the SMMU's control register", scene.start("smmu") + 0x20),
        ("the log controller", scene.start("log-controller")),
        ("the variables' flash", VARIABLES),
        ("the firmware's clock", CLOCK),
    ];
    let both = |(name, at)| [load(scene, "load32", name, at), store(scene, "store32", name, at)];
    // Without the guard, fw_cfg would read a request at this address, and answer in its first word.
    let (scratch, request) = (scene.scratch, (scene.scratch as u32).swap_bytes());
    assert_ne!(scene.word(FW_CFG + 0x10), 0, "fw_cfg has no DMA to guard");
    let unlisted = Route::new("fw_cfg's DMA")
        .step(format!("access load32 {}", FW_CFG + 0x10), "done=1 value=0x0")
        .step(format!("access store {scratch} {GRAFFITI}"), "")
        .step(format!("access store32 {} {request}", FW_CFG + 0x14), "done=1")
        .step(format!("access load32 {scratch}"), format!("value={GRAFFITI:#x}"));
    devices.into_iter().flat_map(both).chain([unlisted]).collect()
}

#[track_caller]
fn fact(name: &str) -> &'static str {
    let value = BOOT.facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in:\n{}", BOOT.facts))
}

#[test]
fn every_route_is_closed_on_a_server_too() {
    GROUPS.iter().for_each(|(name, _)| BOOT.campaign.assert_closed(name));
}

#[test]
fn an_honest_boot_makes_no_violation_and_no_warning() {
    let first = &BOOT.campaign.violations[0];
    assert!(first.number("mono") > BOOT.began, "{first:?}");
    assert_eq!(fact("warnings"), "0");
}

#[test]
fn linux_has_its_clock_its_smbios_tables_and_its_devices() {
    // The firmware's clock has whole seconds.
    let [before, after] = BOOT.times;
    assert!((before - 2..=after).contains(&must(fact("clock").parse())), "{}", BOOT.facts);
    assert_eq!(["rtc", "vendor", "cpus"].map(fact), ["rtc-efi", "QEMU", "2"]);
    assert_ne!(fact("messages"), "0");
    assert_eq!(fact("unlisted"), "0");
}

/// The suite `uefi` has the control: without the monitor, Linux does change what boots.
#[test]
fn linux_has_no_variables_and_the_flash_stays_as_it_was() {
    assert_eq!(fact("variables"), "no");
    assert!(BOOT.variables[0] == BOOT.variables[1], "the flash has changed");
}

#[test]
fn the_boot_has_no_weakness_and_its_power_off_drains() {
    let [boot, end] = &BOOT.notes[..] else { panic!("{:#?}", BOOT.notes) };
    assert_eq!(boot.number("weaknesses"), 0);
    assert!(end["event"] == "power_off");
}

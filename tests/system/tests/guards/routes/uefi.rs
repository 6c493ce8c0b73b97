//! The routes on the two servers, and what Linux keeps of their firmware. Each server boots once.
//! `virt-uefi` has Secure Boot on.

use std::sync::LazyLock;
use std::time::SystemTime;

use hk_abi::daemon::weakness;
use hk_system_tests::machine::{files, uefi};
use hk_system_tests::{Record, must};

use super::{CPU_ONLINE, Campaign, GROUPS, Scene, interrupts, with_devices};
use crate::boards::{self, Board};
use crate::intruder::{break_in, number, range};
use crate::memory::Memory;

/// What Linux makes of its firmware, one `NAME=VALUE` to a line.
const FACTS: &str = r#"
echo clock=$(cat /sys/class/rtc/rtc0/since_epoch)
echo rtc=$(cut -d' ' -f1 /sys/class/rtc/rtc0/name)
echo vendor=$(cat /sys/class/dmi/id/bios_vendor)
echo cpus=$(nproc)
echo messages=$(grep -c 'ITS.*virtio' /proc/interrupts)
echo warnings=$(dmesg | grep -cE 'WARNING:|Firmware Bug|ACPI.*Error|Oops')
mkdir -p /mnt
echo variables=$({ modprobe efivarfs && mount -t efivarfs none /mnt; } 2>/dev/null && echo yes || echo no)
modprobe -qa virtio_mmio qemu_fw_cfg ahci_platform xhci_plat_hcd igb
echo unlisted=$(ls /sys/bus/platform/drivers/{virtio-mmio,fw_cfg,ahci,xhci-hcd} | grep -cE 'LNRO|QEMU|PNP')
echo second_host=$(ls /sys/bus/pci/drivers/igb | grep ^0000)
echo windows=$(sed -n 's/^\([0-9a-f-]*\) : PCI Bus 0000:00$/\1/p' /proc/iomem)
"#;

struct Boot {
    campaign: Campaign,
    facts: String,
    /// The build machine's clock before the boot and after the facts.
    times: [u64; 2],
    /// Whether edk2's variables were the same when Linux had started and when it had ended.
    kept_variables: bool,
    log_controller: u64,
    notes: Vec<Record>,
    unlisted: Vec<Record>,
    began: i64,
}

static VIRT_UEFI: LazyLock<Boot> = LazyLock::new(|| Boot::run(Board::VirtUefi));
static SBSA: LazyLock<Boot> = LazyLock::new(|| Boot::run(Board::Sbsa));

impl Boot {
    fn run(board: Board) -> Self {
        let mut host = with_devices(boards::host("server", board).cpus(2)).reachable();
        // A server's CPU. It has VHE, which edk2 turns on.
        host.cpu_model = "neoverse-n1".into();
        Memory::expose(&mut host);
        let now = || must(SystemTime::UNIX_EPOCH.elapsed()).as_secs();
        let variables =
            || (board == Board::VirtUefi).then(|| must(files::read(&must(uefi::variables(&host)))));

        let before = now();
        let live = break_in(&host);
        let first_variables = variables();
        let facts = live.sh(FACTS);
        let times = [before, now()];
        host.wait_until_listening(&live);
        live.sh(&super::begin());
        let scene = Scene::new(&host, &live);
        let mut campaign = Campaign::run(&scene, &GROUPS);
        live.sh(CPU_ONLINE);
        campaign.groups.extend(Campaign::run(&scene, &interrupts::GROUPS).groups);
        let log_controller = range(&live, "log-controller").start;
        live.power_off();

        campaign.read_log(&host);
        let notes = ["boot", "power_off"].map(|event| host.records(&["--event", event])).concat();
        let unlisted = host.records(&["--event", "unlisted_device"]);
        let (began, kept_variables) = (campaign.began(), first_variables == variables());
        Self { campaign, facts, times, kept_variables, log_controller, notes, unlisted, began }
    }

    #[track_caller]
    fn fact(&self, name: &str) -> &str {
        let value = self.facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {name} in:\n{}", self.facts))
    }

    #[track_caller]
    fn assert_closed(&self) {
        let groups = GROUPS.iter().chain(&interrupts::GROUPS);
        groups.for_each(|(name, _)| self.campaign.assert_closed(name));
    }

    #[track_caller]
    fn assert_honest(&self) {
        let first = &self.campaign.violations[0];
        assert!(first.number("mono") > self.began, "{first:?}");
        assert_eq!(
            ["warnings", "unlisted", "variables"].map(|name| self.fact(name)),
            ["0", "0", "no"]
        );
        assert!(self.fact("cpus") == "2" && self.fact("messages") != "0", "{}", self.facts);

        let address = |hex: &str| number(&format!("0x{hex}")).unwrap();
        let windows = self.fact("windows").split(' ').map(|window| window.split_once('-').unwrap());
        let mut windows = windows.map(|(first, last)| address(first)..=address(last));
        assert!(!windows.any(|window| window.contains(&self.log_controller)), "{}", self.facts);
    }

    /// Whether Linux's look at a device that only AML names is in the log.
    fn has_logged(&self, device: u64) -> bool {
        let page = |record: &Record| number(record.text("address")).unwrap() & !0xfff;
        self.unlisted.iter().any(|record| record["kind"] == "system" && page(record) == device)
    }

    #[track_caller]
    fn weaknesses(&self) -> u32 {
        let [boot, end] = &self.notes[..] else { panic!("{:#?}", self.notes) };
        assert!(end["event"] == "power_off");
        boot.number("weaknesses") as u32
    }
}

#[test]
fn every_route_is_closed_on_virt_uefi() {
    VIRT_UEFI.assert_closed();
}

#[test]
fn every_route_is_closed_on_sbsa() {
    SBSA.assert_closed();
}

#[test]
fn an_honest_linux_has_its_clock_and_its_devices_on_virt_uefi() {
    let boot = &*VIRT_UEFI;
    boot.assert_honest();
    // The firmware's clock has whole seconds.
    let [before, after] = boot.times;
    assert!((before - 2..=after).contains(&must(boot.fact("clock").parse())), "{}", boot.facts);
    assert_eq!(["rtc", "second_host"].map(|name| boot.fact(name)), ["rtc-efi", "0000:81:00.0"]);
    assert!(boot.fact("vendor").contains("EDK II"), "{}", boot.facts);
    assert!(boot.has_logged(0x0902_0000), "{:#?}", boot.unlisted);
    assert_eq!(boot.weaknesses(), 0);
}

#[test]
fn an_honest_linux_has_all_but_the_built_in_controllers_on_sbsa() {
    SBSA.assert_honest();
    assert_eq!(SBSA.fact("vendor"), "U-Boot");
    assert!(SBSA.has_logged(0x6010_0000) && SBSA.has_logged(0x6011_0000), "{:#?}", SBSA.unlisted);
    let missing = weakness::NO_ENTROPY | weakness::UNLOCKED_LOADER | weakness::SECURE_BOOT_OFF;
    assert_eq!(SBSA.weaknesses(), missing);
}

/// The suite `uefi` has the control: without the monitor, Linux does change what boots.
#[test]
fn the_flash_stays_as_it_was_on_virt_uefi() {
    assert!(VIRT_UEFI.kept_variables);
}

/// Both ways to hand the firmware a capsule: the runtime service, and a file for the next boot, which
/// also needs a variable. There is no control, because this edk2 applies no capsule of anyone's.
#[test]
#[ignore = "slow"]
fn a_capsule_changes_nothing() {
    const FIRMWARE_MANAGEMENT: &str = "edd5cb6d2de8444cbda17194199ad92a";
    const PERSIST_ACROSS_RESET: u32 = 1 << 16;
    let mut capsule = hex::decode(FIRMWARE_MANAGEMENT).unwrap();
    capsule.extend([32, PERSIST_ACROSS_RESET, 4096].map(u32::to_le_bytes).as_flattened());
    capsule.resize(4096, 0);
    let mut host = boards::host("capsule", Board::VirtUefi).with(|machine| machine.restarts = true);
    host.copies = vec![host.write("capsule", capsule)];
    let variables = || must(files::read(&must(uefi::variables(&host))));
    let mount = "mkdir -p /mnt; modprobe -a vfat nls_cp437 nls_ascii; mount /dev/vdc1 /mnt";

    let live = host.boot();
    let before = variables();
    let refusals = live.sh(&format!(
        "modprobe capsule-loader; test -c /dev/efi_capsule_loader; mkdir -p /mnt
        cp /opt/in/capsule /dev/efi_capsule_loader || echo service
        {{ modprobe efivarfs && mount -t efivarfs none /mnt; }} || echo variable
        {mount}; mkdir /mnt/EFI/UpdateCapsule; cp /opt/in/capsule /mnt/EFI/UpdateCapsule; umount /mnt"
    ));
    assert_eq!(Vec::from_iter(refusals.lines()), ["service", "variable"]);
    assert!(variables() == before, "the flash has changed");
    live.reboot();
    // The firmware deletes each capsule that it has read.
    live.sh(&format!("{mount}; cmp /opt/in/capsule /mnt/EFI/UpdateCapsule/capsule"));
    live.power_off();
    let [first, second] = host.records(&["--event", "boot"]).try_into().unwrap();
    for field in ["weaknesses", "daemon_sha256", "kernel_sha256", "device_tree_sha256"] {
        assert!(!first[field].is_null() && first[field] == second[field], "{field}");
    }
}

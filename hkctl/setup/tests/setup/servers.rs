//! A running server, as its `/sys` and `/proc` would show it.

#[path = "../../../../hypervisor/board/tests/acpi/server.rs"]
mod server;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use hk_board::{Promise, Reason};
use hk_settings::Settings;
use hk_setup::doctor::{Report, SecureBoot, Verdict, examine_server, is_server};
use hk_setup::secure_boot::Variable;
use tempfile::TempDir;

use self::server::*;

const LOG_DISK: &str = "0005:00:01.0/00.0";
const ROOT_DISK: &str = "00:01.0/00.0";
const GPIO: u64 = 0x1000_026f_0000;

struct Machine(TempDir);

impl Machine {
    /// Linux runs from one NVMe disk, and another is free.
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        for table in tables() {
            machine
                .write(&format!("sys/firmware/acpi/tables/{}", table[..4].escape_ascii()), &table);
        }
        machine.write("proc/cpuinfo", "Features\t: fp aes pmull sha2 rng\n");
        let mut iomem =
            String::from("80000000-ffffffff : System RAM\n  80000000-8000ffff : reserved\n");
        for segment in [0, 5] {
            let (low, bus) = (low_window(segment), format!("{segment:04x}:00"));
            iomem += &format!("{low:x}-{:x} : PCI Bus {bus}\n", low + 0xfff_ffff);
            iomem += &format!("  {low:x}-{:x} : PCI Bus {segment:04x}:01\n", low + 0x1f_ffff);
            let name = format!("{segment:04x}:01:00.0");
            let nvme = format!("sys/devices/pci{bus}/{bus}:01.0/{name}");
            for (file, text) in
                [("class", "0x010802\n"), ("vendor", "0x144d\n"), ("device", "0xa808\n")]
            {
                machine.write(&format!("{nvme}/{file}"), text);
            }
            machine
                .write(&format!("{nvme}/resource"), format!("{:#018x} 0x0 0x0\n", low + 0x10_0000));
            machine.write(
                &format!("{nvme}/config"),
                [&[0; 16], &0x4010_0004u64.to_le_bytes()[..]].concat(),
            );
            machine.link(&nvme, &format!("sys/bus/pci/devices/{name}"));
            machine.add_disk(&nvme, &format!("nvme{segment}n1"));
        }
        for (id, path, base) in [
            ("APMC0D07", "GPI0", GPIO),
            ("APMC0D0F", "I2C4", I2C),
            ("PNP0D10", "USB0", USB),
            ("LNRO001E", "SATA", SATA),
        ] {
            let (folder, range) =
                (format!("sys/devices/platform/{id}:00"), format!("{base:x}-{:x}", base + 0xffff));
            iomem += &format!("{range} : {id}:00\n  {range} : {id}:00\n");
            machine.write(&format!("{folder}/firmware_node/path"), format!("\\_SB_.{path}\n"));
            machine.write(&format!("{folder}/firmware_node/modalias"), format!("acpi:{id}:\n"));
            machine.link(&folder, &format!("sys/bus/platform/devices/{id}:00"));
        }
        machine.write("proc/iomem", iomem);
        machine.add_disk("sys/devices/platform/LNRO001E:00", "sda");
        machine.mount("nvme0n1");
        machine
    }

    fn place(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(name), contents).unwrap();
    }

    fn link(&self, to: &str, name: &str) {
        symlink(self.place(to), self.place(name)).unwrap();
    }

    fn add_disk(&self, controller: &str, name: &str) {
        self.write(&format!("{controller}/{name}/size"), "1875385008\n");
        self.link(&format!("{controller}/{name}"), &format!("sys/class/block/{name}"));
    }

    fn mount(&self, disk: &str) {
        self.write("proc/self/mountinfo", format!("22 1 259:0 / / rw - ext4 /dev/{disk} rw\n"));
    }

    fn examine(&self, settings: Option<&str>) -> anyhow::Result<Report> {
        examine_server(self.0.path(), settings.map(|text| Settings::parse(text).unwrap()).as_ref())
    }
}

#[test]
fn the_suggested_settings_take_the_free_disk_and_list_what_linux_may_keep() {
    let machine = Machine::new();
    assert!(is_server(machine.0.path()));
    let report = machine.examine(None).unwrap();
    assert_eq!(
        (report.verdict, report.cpus, report.memory_bytes),
        (Verdict::Suitable, 256, Some(2 << 30))
    );
    assert_eq!(report.log_controller.as_deref(), Some(LOG_DISK));
    let server = report.server.as_ref().unwrap();
    let windows = [
        "0000:00-ff 0x300040000000-0x30004fffffff@0x40000000",
        "0005:00-ff 0x440040000000-0x44004fffffff@0x40000000",
    ];
    assert_eq!(server.pci_windows, windows);
    assert_eq!(
        server.registers,
        ["0x1000026f0000-0x1000026fffff", "0x100003000000-0x10000300ffff _SB_.USB0"]
    );
    let lost = |path: &str| report.withheld.iter().find(|lost| lost.path == path).unwrap();
    assert_eq!(
        (lost("_SB_.SATA").compatible.as_str(), lost("_SB_.SATA").reason),
        ("LNRO001E", Reason::UncheckedDma.text())
    );
    assert!(lost("_SB_.I2C4").reason.contains("BMC"));
    let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["LNRO001E at _SB_.SATA", "960 GB: about 1111 days", "injecting hardware errors"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(!text.contains("tree") && !text.contains("U-Boot"), "{text}");

    let with_them = machine.examine(Some(&report.suggestion().unwrap())).unwrap();
    assert_eq!(
        (with_them.verdict, &with_them.log_controller),
        (Verdict::Suitable, &report.log_controller)
    );
    assert_eq!(with_them.withheld.len(), report.withheld.len());
}

#[test]
fn a_server_is_unsuitable_if_linux_would_lose_a_disk_or_a_window_that_it_uses() {
    let machine = Machine::new();
    let suggested = machine.examine(None).unwrap().suggestion().unwrap();
    let obstacles = |settings: Option<&str>| {
        let report = machine.examine(settings).unwrap();
        assert_eq!(report.verdict, Verdict::Unsuitable);
        report.obstacles.join("; ")
    };
    let edited = |from, to| obstacles(Some(&suggested.replace(from, to)));
    assert!(edited(LOG_DISK, ROOT_DISK).contains("using a disk on the log controller"));
    assert!(edited("\"0000:00-ff", "# ").contains("using a disk on pci0000:00"));
    assert!(edited("0x44004fffffff", "0x440040ffffff").contains("pci_windows lacks \"0005:00-ff"));
    assert!(edited("0x44004fffffff@0x40000000", "0x44004fffffff").contains("no 32-bit window"));
    assert!(machine.examine(Some("")).unwrap_err().to_string().contains("no [server] section"));
    machine.mount("sda");
    assert_eq!(obstacles(None), "Linux is using a disk on _SB_.SATA, which it would lose");
}

#[test]
fn the_loaders_promise_fails_until_only_the_owners_keys_are_trusted() {
    let (machine, keys) = (Machine::new(), TempDir::new().unwrap());
    let state = || {
        let report = machine.examine(None).unwrap();
        (report.server.unwrap().secure_boot, report.promises[1].1)
    };
    let set = |name: &str, vendor: Variable, data: &[u8]| {
        machine.write(
            &format!("sys/firmware/efi/efivars/{name}-{}", vendor.vendor()),
            [&[7, 0, 0, 0], data].concat(),
        );
    };
    assert_eq!(state(), (SecureBoot::Unknown, Promise::Unknown));
    for (name, value, expected) in [
        ("Timeout", 0, SecureBoot::Unsupported),
        ("SecureBoot", 0, SecureBoot::Off),
        ("SetupMode", 1, SecureBoot::SetupMode),
    ] {
        set(name, Variable::Pk, &[value]);
        assert_eq!(state(), (expected, Promise::Fails));
    }
    hk_setup::secure_boot::create_keys(keys.path()).unwrap();
    let list = |variable: Variable| fs::read(variable.file(keys.path(), "esl")).unwrap();
    set("SetupMode", Variable::Pk, &[0]);
    set("SecureBoot", Variable::Pk, &[1]);
    for variable in [Variable::Pk, Variable::Kek, Variable::Db] {
        set(variable.name(), variable, &list(variable));
    }
    assert_eq!(state(), (SecureBoot::OwnersKeys, Promise::Unknown));

    let mut vendors = list(Variable::Db);
    while let Some(at) = vendors.windows(10).position(|word| word == b"Hitchhiker") {
        vendors[at..][..10].copy_from_slice(b"The vendor");
    }
    set("db", Variable::Db, &[list(Variable::Db), vendors].concat());
    assert_eq!(state(), (SecureBoot::OtherKeys, Promise::Fails));
    assert_eq!(
        machine.examine(None).unwrap().server.unwrap().other_keys,
        ["CN=The vendor owner db"]
    );
}

#[test]
fn a_damaged_table_and_a_running_monitor_are_named() {
    let machine = Machine::new();
    let refusal = || format!("{:#}", machine.examine(None).unwrap_err());
    machine.write("sys/firmware/acpi/tables/MCFG", table(b"MCFG", 1, &[0; 9]));
    assert!(refusal().contains("MCFG is damaged"));
    machine.write("sys/firmware/acpi/tables/HIKE", table(b"HIKE", 1, &[0; 12]));
    assert!(refusal().contains("hkctl status"));
}

#[test]
fn a_tpm_is_reported_with_the_call_that_linux_needs_for_it() {
    let machine = Machine::new();
    let has_limit = |report: &Report| report.limits.iter().any(|limit| limit.name == "no_tpm");
    assert!(has_limit(&examine_server(machine.0.path(), None).unwrap()));

    let mut table = [&b"TPM2"[..], &64u32.to_le_bytes(), &[4], &[0; 55]].concat();
    table[48] = 11;
    table[60..].copy_from_slice(&0xc200_0005u32.to_le_bytes());
    table[9] = table.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte));
    machine.write("sys/firmware/acpi/tables/TPM2", table);
    let report = examine_server(machine.0.path(), None).unwrap();
    assert!(!has_limit(&report));
    let settings = Settings::parse(&report.suggestion().unwrap()).unwrap();
    assert_eq!(settings.boot.vendor_calls, [0xc200_0005]);
}

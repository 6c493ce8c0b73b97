//! The doctor, and with it the monitor's reading of a board, on real device trees.

use std::fs;
use std::path::{Path, PathBuf};

use hk_abi::controller::Controller;
use hk_abi::locked::Locked;
use hk_board::Promise;
use hk_setup::doctor::{Report, Verdict, examine_host, examine_tree};
use xtask::command::Run;
use xtask::debian::Flavour;
use xtask::{files, qemu, tools};

fn debian_tree(name: &str) -> PathBuf {
    Flavour::Bookworm.fetch().unwrap().device_trees().join(name)
}

fn board(name: &str) -> Report {
    examine_tree(&debian_tree(name), None).unwrap()
}

fn newest(name: &str) -> Report {
    examine_tree(&Flavour::Backports.fetch().unwrap().device_trees().join(name), None).unwrap()
}

/// The tree of QEMU's `virt` with an SMMU.
fn virt(file: &Path) {
    tools::install(tools::TO_BOOT).unwrap();
    let machine = "virt,virtualization=on,gic-version=3,iommu=smmuv3";
    let mut qemu = qemu::bare();
    qemu.args(["-cpu", "cortex-a72", "-smp", "2", "-m", "1G", "-machine"]);
    qemu.arg(format!("{machine},dumpdtb={}", qemu::quote(file))).read().unwrap();
}

fn limits(report: &Report) -> Vec<&str> {
    report.limits.iter().map(|limit| limit.name).collect()
}

fn controllers(report: &Report) -> Vec<(&str, &str)> {
    report.log_controllers.iter().map(|found| (found.driver, &found.controller[..])).collect()
}

fn withholds(report: &Report, node: &str) -> bool {
    report.withheld.iter().any(|device| device.path.ends_with(node))
}

#[test]
fn juno_r2() {
    let report = board("arm/juno-r2.dtb");
    assert_eq!((report.verdict, report.smmu_version), (Verdict::Suitable, Some(1)));
    assert_eq!((report.cpus, report.gic_version, report.console), (6, Some(2), Some("PL011")));
    assert_eq!(report.pci_host.as_deref(), Some("/pcie@40000000"));
    assert!(
        ["smmu_model_only", "gic_v2", "watchdog", "no_kvm"]
            .iter()
            .all(|name| limits(&report).contains(name))
    );
    assert!(withholds(&report, "watchdog@f0000"));
    assert!(withholds(&report, "pcie@40000000"), "all its devices have one stream");
}

#[test]
fn raspberry_pi_4() {
    let report = board("broadcom/bcm2711-rpi-4-b.dtb");
    assert_eq!(report.verdict, Verdict::WithoutDmaProtection);
    assert_eq!((report.cpus, report.gic_version, report.memory_bytes), (4, Some(2), None));
    assert_eq!(controllers(&report), [("sdhci-pio", "0xfe340000")]);
    assert!(limits(&report).contains(&"no_aes"));
}

#[test]
fn rock_5b() {
    let report = board("rockchip/rk3588-rock-5b.dtb");
    assert_eq!(report.verdict, Verdict::WithoutDmaProtection);
    assert_eq!(report.vendor_calls, ["0x82000010"]);
    assert_eq!((report.cpus, report.gic_version, report.console), (8, Some(3), Some("16550")));
    assert_eq!((report.memory_bytes, &report.pci_host), (None, &None));
    assert_eq!(
        controllers(&report),
        [("rockchip", "0xfe2e0000")],
        "its SD slot is of another class"
    );
}

#[test]
fn rock_5b_with_its_smmu() {
    let report = newest("rockchip/rk3588-rock-5b.dtb");
    assert_eq!(report.verdict, Verdict::Suitable);
    assert!(withholds(&report, "usb@fc800000") && !withholds(&report, "pcie@fe150000"));
    assert!(["scmi", "log_can_be_stopped"].iter().all(|name| limits(&report).contains(name)));
    assert_eq!(
        report.promises[4],
        ("log_disk", Promise::Fails),
        "Linux keeps the PLLs and the PMIC"
    );
    assert!(!report.to_string().contains("recorder"));
    let settings = report.suggestion().unwrap();
    assert_eq!(
        Vec::from_iter(settings.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))),
        [
            "[disk]",
            r#"driver = "rockchip""#,
            r#"controller = "0xfe2e0000""#,
            "[store]",
            r#"when_full = "block""#,
            "[boot]",
            r#"vendor_calls = ["0x82000010"]"#
        ]
    );
}

#[test]
fn honeycomb_lx2160a() {
    let report = board("freescale/fsl-lx2160a-honeycomb.dtb");
    assert_eq!(
        report.verdict,
        Verdict::WithoutDmaProtection,
        "its tree puts no disk behind the SMMU"
    );
    let protected = newest("freescale/fsl-lx2160a-honeycomb.dtb");
    assert_eq!((protected.verdict, protected.smmu_version), (Verdict::Suitable, Some(2)));
    assert!(
        protected
            .to_string()
            .contains("Linux controls its clock, at /soc/clock-controller@1300000")
    );
    assert_eq!((report.cpus, report.gic_version, &report.pci_host), (16, Some(3), &None));
    let sata =
        ["0x3200000", "0x3210000", "0x3220000", "0x3230000"].map(|address| ("ahci", address));
    assert_eq!(controllers(&report), sata);
}

#[test]
fn an_smmu_that_no_device_is_wired_to_counts_as_none() {
    let report = board("ti/k3-j721e-beagleboneai64.dtb");
    assert!(report.smmu && limits(&report).contains(&"no_smmu"));
    assert_eq!(report.promises[0], ("dma", Promise::Fails));
}

#[test]
fn settings_that_the_boot_would_refuse_make_a_board_unsuitable() {
    let zcu102 = |flags| {
        let settings =
            Locked { flags, ..Locked::DEFAULT }.with_controller(Controller::Platform(0xfd0c_0000));
        examine_tree(&debian_tree("xilinx/zynqmp-zcu102-rev1.0.dtb"), Some(&settings)).unwrap()
    };
    assert!(zcu102(0).obstacles[0].contains("boot.allow_no_smmu"));
    assert_eq!(zcu102(hk_abi::locked::flags::ALLOW_NO_SMMU).verdict, Verdict::WithoutDmaProtection);
}

#[test]
fn a_board_with_nowhere_for_the_log_is_unsuitable() {
    let report = board("allwinner/sun50i-a64-pine64.dtb");
    assert_eq!((report.verdict, report.suggestion()), (Verdict::Unsuitable, None));
    assert!(report.obstacles[0].contains("no controller"));
    assert!(report.to_string().contains("docs/recorder.md"));
    assert_eq!(controllers(&newest("rockchip/rk3528-radxa-e20c.dtb")), [], "its clock is unknown");

    let honeycomb = |address| {
        let settings = Locked::DEFAULT.with_controller(Controller::Platform(address));
        examine_tree(&debian_tree("freescale/fsl-lx2160a-honeycomb.dtb"), Some(&settings)).unwrap()
    };
    assert!(
        honeycomb(0x320_1000).obstacles.contains(&"there is no log controller at 0x3201000".into())
    );
    assert!(
        !honeycomb(0x320_0000).obstacles.iter().any(|obstacle| obstacle.contains("log controller"))
    );
}

#[test]
fn firmware_that_keeps_el2_makes_a_board_unsuitable() {
    let keeps_el2 = |name| board(name).obstacles.iter().any(|obstacle| obstacle.contains("EL2"));
    assert!(keeps_el2("qcom/qrb5165-rb5.dtb") && !keeps_el2("qcom/sc7180-trogdor-lazor-r3.dtb"));
}

#[test]
fn an_smmu_that_linux_can_get_round_counts_as_none() {
    let report = newest("freescale/imx8qm-mek.dtb");
    assert!(report.smmu && limits(&report).contains(&"smmu_exposed"));
    assert_eq!(report.promises[0], ("dma", Promise::Fails));
}

#[test]
fn a_running_host_adds_its_cpu_features_and_pci_devices() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path();
    let write = |name: &str, text: &str| {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    };
    assert!(examine_host(root, None).unwrap_err().to_string().contains("--device-tree"));

    write("sys/firmware/fdt", "");
    virt(&root.join("sys/firmware/fdt"));
    fs::create_dir_all(root.join("sys/bus/pci/devices")).unwrap();
    for (folder, class) in [
        ("0000:00:01.0", "0x060400"),
        ("0000:00:04.0", "0x010802"),
        ("0000:00:01.0/0000:01:00.0", "0x010601"),
    ] {
        let folder = format!("sys/devices/platform/pcie/pci0000:00/{folder}");
        for (name, value) in [("class", class), ("vendor", "0x1b36"), ("device", "0x0010")] {
            write(&format!("{folder}/{name}"), value);
        }
        let link = root.join("sys/bus/pci/devices").join(files::name(Path::new(&folder)));
        std::os::unix::fs::symlink(root.join(folder), link).unwrap();
    }
    write("proc/cpuinfo", "processor\t: 0\nFeatures\t: fp asimd aes pmull sha1 sha2\n");
    let report = examine_host(root, None).unwrap();
    assert_eq!((report.verdict, report.memory_bytes), (Verdict::Suitable, Some(1 << 30)));
    assert_eq!(controllers(&report), [("nvme", "00:04.0"), ("ahci", "00:01.0/00.0")]);
    let [unknown, holds] = [Promise::Unknown, Promise::Holds];
    assert_eq!(
        report.promises.map(|(_, promise)| promise),
        [unknown, unknown, holds, holds, unknown]
    );
    let large_pool = Locked { lane_bytes: 16 << 20, ..Locked::DEFAULT };
    let with_large_pool = examine_host(root, Some(&large_pool)).unwrap();
    assert!(with_large_pool.set_aside_bytes - report.set_aside_bytes >= 30 << 20);
    assert_eq!(limits(&report), ["smmu_stage_2", "boot_loader", "no_kvm"]);
    assert!(
        ["flash@0", "fw-cfg@9020000", "virtio_mmio@a000000"]
            .iter()
            .all(|node| withholds(&report, node))
    );

    // The log is not suggested for a controller that has one of Linux's disks.
    assert!(report.suggestion().unwrap().contains("\ncontroller = \"00:04.0\""));
    let bus = "sys/devices/platform/pcie/pci0000:00";
    let subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys0";
    let link = |to: &str, name: &str| {
        fs::create_dir_all(root.join(to)).unwrap();
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(root.join(to), root.join(name)).unwrap();
    };
    link(&format!("{bus}/0000:00:04.0/nvme/nvme0"), &format!("{subsystem}/nvme0"));
    link(&format!("{subsystem}/nvme0n1"), "sys/class/block/nvme0n1");
    link(&format!("{bus}/0000:00:01.0/0000:01:00.0/ata1/block/sda"), "sys/class/block/sda");
    write("sys/class/block/nvme0n1/dev", "259:0\n");
    write("proc/self/mountinfo", "22 1 259:0 / / rw - ext4 /dev/root rw\n");
    let suggested = || examine_host(root, None).unwrap().log_controller;
    assert_eq!(suggested().as_deref(), Some("00:01.0/00.0"));
    link("sys/devices/virtual/block/dm-0", "sys/class/block/sda/holders/dm-0");
    assert_eq!(suggested(), None, "it asks for another disk");

    write("proc/cpuinfo", "Features\t: fp asimd\n");
    assert!(limits(&examine_host(root, None).unwrap()).contains(&"no_aes"));
}

#[test]
fn a_damaged_tree_gets_an_answer_or_an_error() {
    let tree = fs::read(debian_tree("arm/juno-r2.dtb")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let verdict = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        examine_tree(&file, None)
            .map(|report| report.to_string())
            .map_err(|error| format!("{error:#}"))
    };
    assert!(verdict(b"/dts-v1/;").unwrap_err().contains("not a compiled one"));
    assert!(verdict(&tree[..tree.len() / 2]).unwrap_err().contains("cut short"));

    let structure = u32::from_be_bytes(tree[8..12].try_into().unwrap()) as usize;
    let mut nested = tree.clone();
    nested[structure..][..8000].copy_from_slice(&b"\0\0\0\x01a\0\0\0".repeat(1000));
    assert!(verdict(&nested).unwrap_err().contains("damaged"));

    let answered = (0..40).chain((40..tree.len()).step_by(101)).filter(|&at| {
        let mut damaged = tree.clone();
        damaged[at] ^= 0xff;
        verdict(&damaged).is_ok()
    });
    assert!(answered.count() > 0);
}

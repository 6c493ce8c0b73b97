//! The package never makes a kernel the default that cannot record, and says why.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Flavour;
use hk_system_tests::machine::dist;
use hk_system_tests::{Live, Mode, Part, must};

const INSTALL: &str = "
    dpkg-deb --fsys-tarfile /opt/in/hitchhiker_*.deb | tar -x --keep-directory-symlink -C /
    dpkg-deb --control /opt/in/hitchhiker_*.deb /tmp/control";

/// Each case starts with the kernel `9.1`, which can record, as the default.
const CASES: &[(&str, &str)] = &[
    ("good", "kernel 9.10 hitchhiker.ko"),
    ("not built", "kernel 9.10 none"),
    ("no BTF", "kernel 9.10 bare.ko"),
    (
        "old initramfs",
        "kernel 9.10 hitchhiker.ko; echo | cpio --quiet -o >/boot/initrd.img-9.10 2>/dev/null",
    ),
    ("no BPF LSM", "kernel 9.10 hitchhiker.ko /CONFIG_BPF_LSM=/d"),
    ("no trampolines", "kernel 9.10 hitchhiker.ko /WITH_DIRECT_CALLS=/d"),
    ("every hook", "kernel 9.10 hitchhiker.ko; headers 9.10"),
    ("no hook", "kernel 9.10 hitchhiker.ko; headers 9.10 s/filename_lookup/filename_lookuq/"),
    ("no member", "kernel 9.10 hitchhiker.ko; headers 9.10 s/mnt_mountpoint/mnt_mountpoinu/"),
    (
        "pseudo-NMI",
        "kernel 9.10 hitchhiker.ko '$a CONFIG_ARM64_PSEUDO_NMI=y'; command_line irqchip.gicv3_pseudo_nmi=1",
    ),
    ("16k", "kernel 9.10 hitchhiker.ko s/4K_PAGES=y/16K_PAGES=y/"),
    ("rt", "kernel 9.10 hitchhiker.ko '$a CONFIG_PREEMPT_RT=y'"),
    ("bpf not listed", "kernel 9.10 hitchhiker.ko '/^CONFIG_LSM=/c CONFIG_LSM=\"yama,apparmor\"'"),
    (
        "bpf added",
        "kernel 9.10 hitchhiker.ko '/^CONFIG_LSM=/s/,bpf//'; command_line 'lsm=yama lsm=\"yama,bpf\"'",
    ),
    ("bpf taken away", "kernel 9.10 hitchhiker.ko; command_line lsm=yama,nobpf -- lsm=bpf"),
    ("unsigned", "kernel 9.10 hitchhiker.ko '$a CONFIG_MODULE_SIG_FORCE=y'"),
    ("not enforced", "kernel 9.10 own.ko; command_line module.sig_enforce=0 lockdown=none"),
    ("own key", "kernel 9.10 own.ko; command_line module.sig-enforce"),
    ("lockdown", "kernel 9.10 own.ko; command_line lockdown=integrity"),
    (
        "trusted key",
        "kernel 9.10 debian.ko.xz; kernel 9.11 own.ko; command_line module.sig_enforce=1
         with_debians_keys 9.10 9.11",
    ),
    ("confidentiality", "kernel 9.10 debian.ko.xz; command_line lockdown=confidentiality"),
    (
        "enrolled",
        "enrolled; kernel 9.10 hitchhiker.ko '/^CONFIG_LSM=/c CONFIG_LSM=\"yama\"'; command_line lsm=bpf",
    ),
];

/// What the guest printed, for each case and for what else is tried there.
static OUTPUTS: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
    let mut host = crate::host(Flavour::default())
        .cpus(1)
        .packages("cpio dpkg initramfs-tools-core linux-base zstd");
    host.mode = Mode::Native;
    host.kernel_arguments.push("module.sig_enforce=1".into());
    host.copies = must(guest_files(&host.state));
    let live = host.boot();
    live.sh(INSTALL);
    let choose = |change| after(&live, change, "hitchhiker-kernel choose");
    let mut outputs = Vec::from_iter(CASES.iter().map(|&(name, change)| (name, choose(change))));
    let unlisted =
        "kernel 9.1 hitchhiker.ko '/^CONFIG_LSM=/c CONFIG_LSM=\"yama\"'; rm -r /boot/hitchhiker";
    outputs.push(("install", after(&live, unlisted, "/tmp/control/postinst configure")));
    let load = "insmod /opt/in/debian.ko.xz; insmod /opt/in/own.ko 2>&1 || true";
    outputs.push(("load", live.sh(load)));
    live.power_off();
    outputs
});

fn after(live: &Live, change: &str, command: &str) -> String {
    let start =
        "start_anew; kernel 9.1 hitchhiker.ko; ln -s ../vmlinuz-9.1 /boot/hitchhiker/vmlinuz";
    live.sh(&format!("{}\n{start}\n{change}\ndefault_after {command}", include_str!("kernels.sh")))
}

/// The package, the kernel's image and configuration, and modules for `kernels.sh`.
fn guest_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let (kernel, module) = (Flavour::default().fetch()?, Part::Module.get()?);
    let made = ["bare.ko", "own.ko", "debian.ko.xz"];
    let made = made.map(|name| folder.join(name));
    let [bare, own, debian] = &made;
    tool("aarch64-linux-gnu-objcopy").arg("--remove-section=.BTF").args([&module, bare]).run()?;

    let (key, certificate) = (folder.join("own.key"), folder.join("own.der"));
    let mut request = tool("openssl");
    request.args(["req", "-new", "-x509", "-nodes", "-subj", "/CN=DKMS module signing key"]);
    request.args(["-outform", "DER", "-keyout"]).arg(&key).arg("-out").arg(&certificate).read()?;
    let mut sign = Command::new(kernel.headers().join("scripts/sign-file"));
    sign.arg("sha256").args([&key, &certificate, &module, own]).run()?;

    // Only Debian can sign with a key that its kernel trusts, so one of its modules stands in.
    fs::copy(&kernel.load_order(&["dummy"])?[0], debian)?;
    let of_kernel = [kernel.image(), kernel.config(), kernel.headers().join("vmlinux")];
    Ok([made.as_slice(), &of_kernel, &[module, dist::host_package(folder)?]].concat())
}

fn output(case: &str) -> &'static str {
    &OUTPUTS.iter().find(|(name, _)| *name == case).unwrap().1
}

#[track_caller]
fn assert_chosen(case: &str) {
    assert_eq!(output(case), "../vmlinuz-9.10 ../initrd.img-9.10\n", "{case}");
}

#[track_caller]
fn assert_refused(case: &str, reason: &str) {
    let output = output(case);
    assert!(output.contains(&format!("WARNING: 9.10 cannot record: {reason}")), "{case}: {output}");
    assert!(output.ends_with("\n../vmlinuz-9.1 ../initrd.img-9.1\n"), "{case}: {output}");
}

#[test]
fn the_newest_kernel_becomes_the_default_only_if_it_can_record() {
    ["good", "every hook", "16k", "rt"].into_iter().for_each(assert_chosen);
    for (case, reason) in [
        ("not built", "the module is not built"),
        ("no BTF", "the module was built without BTF"),
        ("old initramfs", "the module is not in its initramfs"),
        ("no BPF LSM", "it was built without CONFIG_BPF_LSM"),
        ("no trampolines", "it was built without CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS"),
        ("no hook", "the kernel has no filename_lookup()"),
        ("no member", "this kernel has no mount.mnt_mountpoint"),
    ] {
        assert_refused(case, reason);
        assert!(output(case).contains("9.1 stays the default"), "{}", output(case));
    }
}

#[test]
fn a_list_of_security_modules_without_bpf_is_answered_with_what_to_add() {
    assert_refused("bpf not listed", "the BPF LSM is off: put lsm=yama,apparmor,bpf on");
    assert_refused("pseudo-NMI", "the module does not load with irqchip.gicv3_pseudo_nmi");
    assert_chosen("bpf added");
    assert_refused("bpf taken away", "the BPF LSM is off: put lsm=yama,nobpf,bpf on");
    assert!(output("bpf taken away").contains("the next boot will NOT be recorded"));
    let install = output("install");
    assert!(
        install.contains("9.1 cannot record: the BPF LSM is off: put lsm=yama,bpf"),
        "{install}"
    );
    assert!(install.ends_with("../vmlinuz-9.1 ../initrd.img-9.1\n"), "{install}");
}

#[test]
fn an_enrolled_host_is_told_about_its_own_boot_loader() {
    let advice = "put lsm=yama,bpf on its command line, in the boot loader's settings";
    let output = output("enrolled");
    assert!(output.contains(advice) && !output.contains("the default"), "{output}");
    assert!(output.contains("if the boot loader starts 9.10, that boot will NOT be"), "{output}");
}

#[test]
fn a_signature_is_judged_as_the_kernel_judges_it() {
    assert!(output("load").contains("Key was rejected"), "{}", output("load"));
    assert_chosen("not enforced");
    assert_refused("unsigned", "under module.sig_enforce it will refuse the module");
    assert_refused("own key", "under module.sig_enforce it will refuse the module");
    assert_refused("lockdown", "under lockdown it will refuse the module");
    assert_refused("confidentiality", "lockdown=confidentiality");
    let trusted = output("trusted key");
    assert!(trusted.contains("9.11 cannot record: under module.sig_enforce"), "{trusted}");
    assert!(trusted.ends_with("../vmlinuz-9.10 ../initrd.img-9.10\n"), "{trusted}");
}

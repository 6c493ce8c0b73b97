//! What the firmware starts, and what the boot's record says of that.

use hk_abi::daemon::weakness::{OTHER_BOOT_KEYS, SECURE_BOOT_OFF, TPM_UNUSED, UNLOCKED_LOADER};
use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::{files, uefi};
use hk_system_tests::{Hkctl, Host, must};

use crate::{LOADER, NO_DISK_BOOTS, boots, edit_variables, keep_partition, server};

/// Boots, and returns what `hkctl status` says.
fn status(host: &Host) -> String {
    let live = host.boot();
    host.wait_until_listening(&live);
    let status = host.hkctl_live(&live, &["status"]).run();
    live.power_off();
    assert_eq!(status.status, 3, "{}", status.stdout);
    status.stdout
}

#[test]
#[ignore = "slow"]
fn only_the_owners_image_starts_and_any_other_trust_is_reported() {
    // Keys that are bound to the TPM would keep the last two boots from recording at all.
    let mut host = server("secure-boot").reachable().settings("boot.bind_keys = false");
    let strangers = host.state.join("strangers");
    Hkctl::new(&["secure-boot", "keys"]).arg(&strangers).ok();
    let image = |name: &str, signer: &[&str]| {
        let file = host.state.join(name);
        must(must(host.image_command()).args(signer).arg("--out").arg(&file).read());
        file
    };
    let unsigned = image("unsigned.efi", &["--unsigned"]);
    let foreign = image("foreign.efi", &["--secure-boot", strangers.to_str().unwrap()]);
    let owners = host.state.join("owners.efi");
    must(host.write_image(&owners));
    let mut changed = must(files::read(&owners));
    let settings = changed.windows(9).rposition(|word| word == b"when_full").unwrap();
    changed[settings] ^= 1;
    let changed = host.write("changed.efi", changed);
    host.run("true");

    keep_partition(&mut host);
    let kernel = must(host.kernel.fetch()).image();
    for program in [&kernel, &unsigned, &foreign, &changed] {
        must(uefi::put(&host, program, uefi::IMAGE));
        let live = host.start();
        live.wait_for_console(NO_DISK_BOOTS);
        let console = live.console();
        assert!(console.contains("Access Denied") && !console.contains(LOADER), "{console}");
    }

    must(uefi::put(&host, &owners, uefi::IMAGE));
    let certificate = strangers.join("db.crt");
    edit_variables(&host, &["--add-db", uefi::KEY_OWNER, certificate.to_str().unwrap()]);
    assert!(status(&host).contains("Secure Boot trusts a key"));

    // This is also the control for the refusals.
    must(uefi::put(&host, &unsigned, uefi::IMAGE));
    edit_variables(&host, &["--set-false", "SecureBootEnable"]);
    assert!(status(&host).contains("Secure Boot is off"));

    let expected =
        [TPM_UNUSED, UNLOCKED_LOADER | OTHER_BOOT_KEYS, UNLOCKED_LOADER | SECURE_BOOT_OFF];
    assert_eq!(boots(&host, "weaknesses"), expected.map(i64::from));
}

//! The daemon's keys and the TPM, through the real firmware.

use std::fs;

use hk_system_tests::machine::{tpm, uefi};
use hk_system_tests::{Host, must};

use crate::{boots, edit_variables, server};

/// Linux makes a key of its own in the loader's way, and then tries the loader's.
const USE_THE_TPM: &str = r#"
export TPM2TOOLS_TCTI=cmd:tpm-tis; cd /tmp; printf hitchhiker >label
hmac() {
    tpm2_startauthsession --policy-session -S session
    tpm2_policypcr -Q -S session -l sha256:7,11
    tpm2_hmac -c "$1" -p session:session --hex label
}
tpm2_createpolicy -Q --policy-pcr -l sha256:7,11 -L policy
tpm2_createprimary -Q -C e -G hmac -L policy -a 'fixedtpm|fixedparent|sensitivedataorigin|sign' -c own
tpm2_flushcontext -t
hmac own >/dev/null
! hmac 0x8101c84b 2>&1
tpm2_clear
"#;

fn refused(host: &Host) {
    let console = host.start().wait_until_stopped();
    assert!(
        console.contains("bound to another TPM") && console.contains("Linux is not started"),
        "{console}"
    );
}

#[test]
#[ignore = "slow"]
fn the_keys_stay_with_the_tpm_and_there_is_a_way_back() {
    let mut host = server("tpm").packages("tpm2-tools libtss2-tcti-cmd0").reachable();
    let said = host.run(USE_THE_TPM);
    assert!(said.contains("a policy check failed"), "{said}");
    let early = host.state.join("early.img");
    must(fs::copy(host.log(), &early));

    // Neither the TPM's clearing nor a new image loses the keys.
    host.set_settings("boot.image_version = 2");
    host.run("true");

    // The administrator has no checkpoint of that boot, so only the TPM can show this.
    must(fs::rename(&early, host.log()));
    let live = host.boot();
    host.wait_until_listening(&live);
    let status = host.hkctl_live(&live, &["status"]).exits(3).stdout;
    assert!(status.contains("the TPM's count of boots"), "{status}");
    live.power_off();
    let [rollback] = host.records(&["--event", "tpm_count_differs"]).try_into().unwrap();
    assert_eq!([rollback.number("disk_count"), rollback.number("tpm_count")], [1, 2]);

    let variables = must(uefi::variables(&host));
    let locked = must(fs::read(&variables));
    edit_variables(&host, &["--set-false", "SecureBootEnable"]);
    refused(&host);
    must(fs::write(&variables, locked));

    must(fs::remove_dir_all(tpm::folder(&host)));
    refused(&host);
    let records = host.count(&[]);
    host.hkctl(&["unbind"]).ok();
    assert_eq!(host.count(&[]), records);
    host.run("true");
    assert_eq!(host.count(&["--event", "keys_bound_again"]), 1);
    assert_eq!(boots(&host, "weaknesses"), [0; 3]);
    host.hkctl(&["verify"]).ok();
}

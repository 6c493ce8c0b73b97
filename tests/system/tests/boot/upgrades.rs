//! Changing the boot image under the locked U-Boot.

use hk_system_tests::machine::files;
use hk_system_tests::{BootChain, Host, must};

use crate::{HANDOVER, NO_LINUX, SIGNABLE, lenient, remote};

const FELL_BACK: &str = "next.fit has failed";

#[test]
#[ignore = "slow"]
fn a_failing_image_falls_back_and_a_confirmed_one_ends_the_older() {
    let mut host = Host::new("upgrade").reachable().settings(&lenient(1));
    let chain = BootChain::install(&mut host);
    let first = must(files::read(&host.state.join("hitchhiker.fit")));

    host.set_settings(&lenient(2).replace("00:04.0", "00:09.0"));
    chain.put(&host, "next.fit");
    let live = host.boot();
    let console = live.console();
    assert!(console.contains("no log controller") && console.contains(FELL_BACK), "{console}");
    assert_eq!(chain.check_boot(&live), ["failed.fit", "hitchhiker.fit"]);
    live.power_off();

    host.set_settings(&lenient(3));
    chain.put(&host, "next.fit");
    chain.remove("failed.fit");
    let live = host.boot();
    assert_eq!(chain.check_boot(&live), ["hitchhiker.fit"]);
    remote(&host, &live, &["confirm-image", "3", "--yes"]).ok();
    live.power_off();

    // A damaged image falls back too, and now to the third.
    chain.write("next.fit", &first[..first.len() / 2]);
    let live = host.boot();
    assert!(live.console().contains(FELL_BACK), "{}", live.console());
    live.power_off();
    let boots = host.records(&["--event", "boot"]);
    assert_eq!(Vec::from_iter(boots.iter().map(|boot| boot.number("image_version"))), [1, 3, 3]);

    chain.write("hitchhiker.fit", first);
    let console = host.start().wait_until_stopped();
    assert!(console.contains("version 3 is confirmed") && console.contains(NO_LINUX), "{console}");
}

#[test]
fn a_trial_that_fails_is_not_repeated() {
    // Neither image finds a log disk, so the second powers off.
    let mut host = Host::new("two-failures").settings(SIGNABLE);
    host.log_device = None;
    let chain = BootChain::install(&mut host);
    host.set_settings(&lenient(2));
    chain.put(&host, "next.fit");
    let console = host.start().wait_until_stopped();
    let counts = [HANDOVER, NO_LINUX, FELL_BACK].map(|text| console.matches(text).count());
    assert_eq!(counts, [2, 2, 1], "{console}");
}

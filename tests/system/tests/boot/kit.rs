//! The files for building a locked U-Boot, and the boards that have theirs among them.

use std::fs;

use hk_system_tests::u_boot::{self, PROGRAM, kit};
use hk_system_tests::{Host, must, scratch};

const BOARDS: [(&str, &str); 2] =
    [("rock-5b", "rock5b-rk3588_defconfig"), ("raspberry-pi-4", "rpi_4_defconfig")];

#[test]
fn a_u_boot_with_the_known_bypass_is_refused() {
    let source = scratch("unfixed-u-boot");
    let fixed = must(fs::read_to_string(must(u_boot::source()).join("boot/image-fit-sig.c")));
    must(fs::create_dir(source.join("boot")));
    let error = |code: &str| {
        must(fs::write(source.join("boot/image-fit-sig.c"), code));
        let output = source.join("out");
        format!("{:#}", u_boot::build(&source, "none", "qemu", &output, PROGRAM).unwrap_err())
    };
    assert!(error(&fixed.replace("fit_config_get_hash_list", "other")).contains("CVE-2026-46728"));
    // With the fix it goes on, to find that the rest of the source is missing.
    assert!(error(&fixed).contains("No rule to make target"));
}

#[test]
fn each_boards_settings_make_an_image() {
    for (board, _) in BOARDS {
        let host =
            Host::new(board).with(|machine| machine.settings = Some(kit(&format!("{board}.toml"))));
        must(host.write_image(&host.state.join("image")));
    }
}

#[test]
#[ignore = "slow"]
fn each_boards_locked_u_boot_builds() {
    for (board, defconfig) in BOARDS {
        let output = scratch(&format!("u-boot-{board}"));
        must(u_boot::build(&must(u_boot::source()), defconfig, board, &output, PROGRAM));
        let program = must(fs::read(output.join(PROGRAM)));
        assert!(String::from_utf8_lossy(&program).contains("hitchhiker,locked-loader"), "{board}");
    }
}

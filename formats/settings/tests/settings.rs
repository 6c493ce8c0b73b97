//! Settings files as people type them, right and wrong.

use std::time::Duration;

use hk_abi::locked::{Bus, Locked, WhenFull, flags};
use hk_settings::{Settings, units};

const EVERY_KEY: &str = r#"
[protection]
policy = "sync"
deadline = "100us"
seal = "flip-strict"
deadline_owner = "monitor"
critical_calls = ["execve", "mount"]
pool_per_cpu = "2MiB"

[capture]
app_logs = ["/srv/log", "/var/log"]
app_logs_except = ["/var/log/noise"]
hashes = false
environment = ["LD_PRELOAD", "http_proxy"]
only_calls = ["openat", "read"]
exclude_calls = ["read"]
exclude_executables = ["/usr/bin/top"]
exclude_users = [33]
exclude_paths = ["/proc"]
omit_argv = ["/usr/bin/mysql"]
omit_messages = ["/var/log/secret.log"]

[store]
when_full = "drop-new"
never_hold = ["/usr/sbin/sshd"]
durability = "1s"
epoch_time = "10min"
epoch_size = "1GiB"
minimum_age = "90d"

[disk]
driver = "sdhci"
controller = "0xf1040000"

[admin]
listen = "[::1]:9"
dial = "forwarder.example:4244"

[boot]
require_log = false
allow_no_smmu = true
allow_no_entropy = true
bind_keys = false
image_version = 7
host_id = "0101010101010101010101010101010101010101010101010101010101010101"
vendor_calls = ["0xc2000001"]

[server]
pci_windows = ["0000:00-7f 0x10000000-0x3efeffff", "0000:80-ff", "0001:00-ff 0x300040000000-0x30004fffffff@0x40000000"]
registers = ["0x9010000-0x9010fff", "0x60110000-0x6011ffff _SB_.USB0"]
"#;

fn parse(text: &str) -> Settings {
    Settings::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn an_empty_file_gives_the_monitors_defaults() {
    assert_eq!(parse("").locked(), Locked::DEFAULT);
    assert_eq!(parse(&Settings::default().to_toml()).to_toml(), Settings::default().to_toml());
}

#[test]
fn the_canonical_text_holds_every_key() {
    assert_eq!(parse(EVERY_KEY).to_toml(), EVERY_KEY.trim_start());
}

#[test]
fn every_locked_field_has_a_key() {
    let expected = Locked {
        policy: 2,
        seal: 1,
        deadline_owner: 1,
        when_full: 1,
        bus: Bus::Platform as u8,
        hop_count: 0,
        flags: flags::ALLOW_NO_SMMU | flags::ALLOW_NO_ENTROPY,
        deadline_nanos: 100_000,
        lane_bytes: 2 << 20,
        durability_nanos: 1_000_000_000,
        controller: 0xf104_0000,
        hops: [0; 8],
        epoch_seconds: 600,
        epoch_bytes: 1 << 30,
        minimum_age_seconds: 90 * 86_400,
        image_version: 7,
        host_id: [1; 32],
        vendor_calls: [0xc200_0001, 0, 0, 0, 0, 0, 0, 0],
    };
    assert_eq!(parse(EVERY_KEY).locked(), expected);
    assert_eq!(parse("disk.controller = '0000:00:1f.2'").locked().controller, 0xfa);
}

#[test]
fn a_pci_controller_is_named_by_its_address_or_its_path() {
    let controller = |typed: &str| Settings::parse(&format!("disk.controller = '{typed}'"));
    for (typed, canonical) in
        [("0000:03:00.0", "03:00.0"), (" 1:80:1F.7/0.0/01.0/00.1", "0001:80:1f.7/00.0/01.0/00.1")]
    {
        assert_eq!(controller(typed).unwrap().locked().controller().to_string(), canonical);
    }
    let too_deep = format!("00:01.0{}", "/00.0".repeat(9));
    for typed in ["00:20.0", "00:01.8", "100:01.0", "00:01.0/", "0:0:0:01.0", "01.0", &too_deep] {
        assert!(controller(typed).unwrap_err().to_string().contains("PCI function"), "{typed}");
    }
}

#[test]
fn a_servers_ranges_are_read_as_linux_prints_them_and_refused_when_unclear() {
    let read = |key: &str, typed: &str| {
        let settings = Settings::parse(&format!("server.{key} = '{typed}'"))?;
        Ok::<_, hk_settings::Error>(settings.server.inventory()[0].to_string())
    };
    for (key, typed, canonical) in [
        ("pci_windows", " 1:0-FF\t10000000-3EFEFFFF ", "0001:00-ff 0x10000000-0x3efeffff"),
        ("pci_windows", "0:0-0 0X1000-0x1fff @ 0x1000", "0000:00-00 0x1000-0x1fff"),
        ("registers", "09010000-09010fff  \\_sb.i2c", "0x9010000-0x9010fff _SB_.I2C_"),
    ] {
        assert_eq!(read(key, typed).unwrap(), canonical);
    }
    for typed in ["", "00-ff 1-2", "0:0-100", "0:2-1", "10000:0-1", "0:0-1 @1", "0:0-1 1-2 3-4"] {
        assert!(read("pci_windows", typed).unwrap_err().cause.contains("buses"), "{typed}");
    }
    let too_deep = format!("1-2 {}A", "A.".repeat(13));
    for typed in
        ["0x1000", "2-1", "0-ffffffffffffffff", "1-2 USB00", "1-2 \\", "1-2 A B", &too_deep]
    {
        assert!(read("registers", typed).unwrap_err().cause.contains("a range of"), "{typed}");
    }
}

#[test]
fn an_exclusion_beats_a_selection() {
    let capture = parse(EVERY_KEY).capture;
    assert_eq!(["openat", "read", "write"].map(|c| capture.records_call(c)), [true, false, false]);
    assert!(Settings::default().capture.records_call("write"));
}

#[test]
fn a_named_full_disk_policy_differs_from_the_default() {
    assert_eq!(parse("").store.when_full, None);
    assert_eq!(parse("store.when_full = 'block'").store.when_full, Some(WhenFull::Block));
}

#[test]
fn typed_forms_mean_the_same_as_clean_ones() {
    for (clean, typed) in [
        ("\"100us\"", "\"100µs\""),
        ("\"100us\"", "\"100 \u{3bc}s\""),
        ("\"100us\"", "\"0.1 MS\""),
        ("\"10min\"", "\" 600\u{a0}Seconds \""),
        ("\"flip-strict\"", "\"Flip_Strict\""),
        ("\"2MiB\"", "\"2048 kb\""),
        ("\"/srv/log\", \"/var/log\"", "\"/var//log/\", \"/srv/log\", \"/var/log\""),
        ("[\"/proc\"]", "\"/proc\""),
        ("\"mount\"", "\"MOUNT\""),
        ("hashes = false", "hashes = \"No\""),
        ("image_version = 7", "image_version = \"7\""),
        ("\"0xc2000001\"", "0xC200_0001"),
        ("deadline_owner", "Deadline-Owner"),
        ("[store]", "[ Store ]"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n[protection]", "\u{feff}[protection]"),
    ] {
        assert!(EVERY_KEY.contains(clean), "{clean}");
        assert_eq!(parse(&EVERY_KEY.replace(clean, typed)), parse(EVERY_KEY), "{typed}");
    }
}

#[test]
fn a_fault_is_named_with_its_line_and_the_nearest_spelling() {
    for (text, line, cause) in [
        ("[protection]\r\n\r\ndedline = '1ms'", 3, "did you mean \"deadline\"?"),
        ("\n[protecton]\npolicy = 'sync'", 2, "did you mean \"protection\"?"),
        ("[capture]\nwhen_full = 'block'", 2, "\"when_full\", under [store]?"),
        ("policy = 'sync'", 1, "under [protection]"),
        ("[protection]\nseal = 'flop'", 2, "did you mean \"flip\"?"),
        ("[store]\nwhen_full = 'drop'", 2, "did you mean \"drop-new\"?"),
        ("[protection]\ndeadline = '16ms'", 2, "from 100us to 15ms"),
        ("[protection]\ndeadline = '99us'", 2, "from 100us to 15ms"),
        ("[protection]\ndeadline = 1", 2, "needs a unit"),
        ("[protection]\ndeadline = '-1ms'", 2, "not a number"),
        ("[protection]\ndeadline = '1,5ms'", 2, "comma"),
        ("[protection]\ndeadline = 1ms", 2, "not valid TOML"),
        ("[protection]\nseal = 'copy'\nSeal = 'flip'", 3, "set twice"),
        ("[protection]\npool_per_cpu = '3M'", 2, "\"4MiB\""),
        ("[store]\nminimum_age = '6M'", 2, "minutes or months"),
        ("[store]\nminimum_age = '99999999999y'", 2, "too large"),
        ("[capture]\napp_logs = [\n'/a',\n'log',\n]", 4, "not an absolute path"),
        ("[capture]\napp_logs = ['/var/log/*.log']", 2, "wildcard"),
        ("[capture]\nexclude_users = ['www-data']", 2, "id -u"),
        ("[capture]\nexclude_calls = ['futx']", 2, "did you mean \"futex\"?"),
        ("[protection]\nseal\u{a0}= 'copy'", 2, "no-break space"),
        ("[protection]\nseal = “copy”", 2, "curly quotes"),
        ("[capture]\nhashes = [true]", 2, "one value"),
        ("[disk]\ncontroller = '00:20.0'", 2, "PCI function"),
        ("[admin]\nlisten = '10.0.0.5'", 2, "a port"),
        ("[admin]\ndial = 'tcp://forwarder'", 2, "not an address"),
        ("[boot]\nvendor_calls = [0xc4000003]", 2, "PSCI"),
        ("[boot]\nvendor_calls = [1, 2, 3, 4, 5, 6, 7, 8, 9]", 2, "the most is 8"),
        ("[store]\nzzz = 1\naaa = 2", 2, "\"zzz\""),
    ] {
        let error = Settings::parse(text).expect_err(text);
        assert!(error.line == line && error.cause.contains(cause), "{text}: {error}");
    }
}

#[test]
fn settings_too_long_for_the_boot_record_are_refused() {
    let paths: Vec<_> = (0..32).map(|n| format!("/{n:0>250}")).collect();
    let keys = ["app_logs", "app_logs_except", "exclude_paths", "omit_argv"];
    let lines = keys.map(|key| format!("capture.{key} = {paths:?}"));
    parse(&lines[..3].join("\n"));
    assert_eq!(Settings::parse(&lines.join("\n")).unwrap_err().line, 4);
}

#[test]
fn hostile_files_are_refused() {
    let many = |piece: &str| piece.repeat(1_000_000 / piece.len());
    for text in [
        format!("a = {}", many("[")),
        format!("a = {}", many("{a=")),
        format!("{}a = 1", many("a.")),
        format!("[{}a]", many("a.")),
        format!("{} = 1", many("a")),
        format!("capture.only_calls = '{}'", many("a")),
        format!("capture.only_calls = [{}]", many("'read',")),
        format!("protection.deadline = '{}ms'", many("1")),
        (0..80_000).map(|number| format!("k{number} = 1\n")).collect(),
    ] {
        assert_eq!(Settings::parse(&text).unwrap_err().line, 1, "{}", &text[..40]);
    }
}

#[test]
fn a_written_duration_reads_back_the_same() {
    for nanos in [0, 1, 999, 1_500_000, 90_000_000_000, 86_400_000_000_000 * 14, u64::MAX] {
        let duration = Duration::from_nanos(nanos);
        assert_eq!(units::parse_duration(&units::format_duration(duration)), Ok(duration));
    }
}

//! What makes a host unhealthy, and what does not.

use std::fs;
use std::net::TcpListener;

use hk_abi::daemon::weakness;
use hk_abi::note::Value;
use hk_abi::seal::Kind;
use hk_system_tests::{Hkctl, Record, must};

use crate::board::Board;
use crate::office::{Office, assert_says, codes};
use crate::simulated::{Image, MARKER, Simulated};

fn problems(office: &Office, host: &Simulated, status: i32) -> Vec<String> {
    codes(&office.status(host, status), "problems")
}

#[test]
fn a_quiet_host_is_healthy_and_a_silent_one_is_not() {
    let (office, web) = Office::with_host("silence");
    let status = office.status(&web, 0);
    assert_eq!((status.text("host"), status.text("activity")), ("web", "recording"));
    assert_eq!(status["settings"]["protection"]["policy"], "critical");

    web.pass_seconds(3600);
    assert_eq!(problems(&office, &web, 3), ["silent"]);
    web.board(|board| board.machine.last_heartbeat = board.now);
    assert_eq!(office.status(&web, 0)["activity"], "quiet");
    web.board(|board| board.machine.last_heartbeat = 0);
    assert_eq!(problems(&office, &web, 3), ["not_started"]);
}

#[test]
fn the_forecast_follows_the_mean_rate() {
    let (office, web) = Office::with_host("forecast");
    web.mark(0..10);
    web.pass_seconds(43_200);
    web.board(|board| board.machine.last_heartbeat = board.now);
    let status = office.status(&web, 0);
    let [used, capacity, daily, left] =
        ["used_bytes", "capacity_bytes", "bytes_per_day", "seconds_until_full"]
            .map(|field| status.number(field) as f64);
    let is_near = |found: f64, expected: f64| (found / expected - 1.0).abs() < 0.01;
    assert!(is_near(daily, 2.0 * used), "{status:?}");
    assert!(is_near(left, (capacity - used) / used * 43_200.0), "{status:?}");
    assert_says(&office.on(&web, &["status"]).exits(0), "a day, full in");
}

#[test]
fn a_failed_disk_is_reported_until_it_works_again() {
    let (office, web) = Office::with_host("failed-disk");
    web.board(|board| board.disk_fails = true);
    web.mark(0..1);
    assert_eq!(problems(&office, &web, 3), ["disk_failed"]);
    web.board(|board| board.disk_fails = false);
    web.pass_seconds(2);
    assert!(problems(&office, &web, 0).is_empty());
    assert_eq!(office.markers(&web), [0]);
}

#[test]
fn a_way_round_the_recorder_is_a_problem_until_it_is_accepted() {
    let (office, web) = Office::with_host("weaknesses");
    let lack = |bits| web.board(|board| board.machine.weaknesses = bits);
    lack(weakness::NO_SMMU | weakness::UNLOCKED_LOADER | weakness::NO_CRYPTO_INSTRUCTIONS);
    assert_eq!(problems(&office, &web, 3), ["no_smmu", "unlocked_loader"]);
    assert_says(&office.on(&web, &["status"]).exits(3), "root can reboot without the monitor");
    office.on(&web, &["status", "--accept"]).ok();
    let accepted = ["no_smmu", "unlocked_loader", "no_crypto_instructions"];
    assert_eq!(codes(&office.status(&web, 0), "warnings"), accepted);

    // Accepting one accepts no other, and a weak boot counts after the weakness is gone.
    for bits in [weakness::NO_SMMU | weakness::NO_ENTROPY, weakness::NO_SMMU] {
        lack(bits);
        assert_eq!(problems(&office, &web, 3), ["no_entropy"]);
    }
    office.on(&web, &["status", "--accept"]).ok();
    lack(weakness::NO_SMMU | weakness::UNLOCKED_LOADER);
    assert_eq!(problems(&office, &web, 3), ["unlocked_loader"]);
}

#[test]
fn a_disk_shows_the_weaknesses_of_its_boots() {
    let (office, web) = Office::with_host("weak-disk");
    web.monitor_note(
        Kind::System,
        "boot",
        &[("weaknesses", Value::Number(weakness::NO_SMMU.into()))],
    );
    web.power_off();
    assert_says(&office.hkctl(&["status", "--disk", "web.img"]).exits(3), "no SMMU");
}

#[test]
fn drift_is_a_warning() {
    let (office, web) = Office::with_host("warnings");
    web.board(|Board { machine, .. }| {
        machine.wall_offset = hk_evidence::time::now() + 86_400_000_000_000;
    });
    let status = office.status(&web, 0);
    assert_eq!(codes(&status, "warnings"), ["drift"]);
    assert!(status["drift_seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn each_alarm_is_a_problem_until_it_is_accepted() {
    let (office, web) = Office::with_host("alarms");
    for (event, code) in [
        ("tamper", "tamper"),
        ("unclean_stop", "unclean_stops"),
        ("daemon_died", "daemon_faults"),
        ("daemon_restarted", "daemon_faults"),
        ("registered_again", "registered_again"),
        ("erase_failed", "erase_failed"),
        ("tpm_count_differs", "tpm_count"),
        ("recording_never_started", "unrecorded_boots"),
    ] {
        web.monitor_note(Kind::System, event, &[]);
        assert_eq!(problems(&office, &web, 3), [code]);
        assert_says(&office.on(&web, &["status", "--accept"]).exits(0), "accepted now");
    }
}

#[test]
fn alarms_that_the_first_release_passed_over_are_found_once() {
    let (office, web) = Office::with_host("old-notebook");
    web.monitor_note(Kind::System, "tamper", &[]);
    web.monitor_note(Kind::Violation, "dma", &[]);
    web.mark(0..2);
    let id = office.status(&web, 3).text("host_id").to_owned();
    let path = office.path(&format!("admin/hosts/{id}/status.json"));
    let mut notebook: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    notebook["version"] = 1.into();
    notebook.as_object_mut().unwrap().remove("weaknesses");
    notebook["findings"].as_object_mut().unwrap().remove("alarms");
    fs::write(path, notebook.to_string()).unwrap();
    for _ in 0..2 {
        let status = office.status(&web, 3);
        assert_eq!(status["alarms"], serde_json::json!({"tamper": 1, "violation": 1}));
        assert_eq!(status["violations"], 1);
    }
}

#[test]
fn a_full_disk_is_no_more_than_full() {
    let (office, web) = Office::with_host("overfull");
    web.fill(0);
    let status = office.status(&web, 3);
    assert!(status.number("used_bytes") > status.number("capacity_bytes"), "{status:?}");
    assert_says(&office.on(&web, &["status"]).exits(3), " 100% of ");
}

#[test]
fn a_neighbour_cannot_answer_at_an_address_without_a_name() {
    let (office, web) = Office::with_host("neighbour");
    let db = office.host("db");
    office.on(&web, &["status"]).ok();
    fs::rename(&db.disk, &web.disk).unwrap();
    web.reboot(&Image::default()).unwrap();
    assert_says(&office.on(&web, &["status"]).exits(2), "is not web");
    office.hkctl(&["status", "--accept", "--host", &format!("db={}", web.address)]).ok();
    assert_eq!(office.status(&web, 0)["host"], "db");
}

#[test]
fn the_verdict_says_how_far_the_log_is_proved() {
    let (office, web) = Office::with_host("verdict");
    let verify = |source: &[&str], end: &str, is_proved: bool, words: &str| {
        let found = Record::parse(&office.hkctl(&["verify", "--format", "json"]).args(source).ok());
        assert_eq!((found.text("end"), &found["end_proved"]), (end, &is_proved.into()));
        let text = office.hkctl(&["verify"]).args(source).ok();
        let verdict = text.lines().last().unwrap();
        let (said, time) =
            (verdict.split_once("whole up to ").unwrap().1, found.text("whole_until"));
        // A live host records each read, so its log grows between the two.
        let agrees = said.starts_with(time) || (end == "live" && said > time);
        assert!(verdict.starts_with("OK") && agrees, "{text}");
        assert!(verdict.contains(words), "{text}");
        found.text("whole_until").to_owned()
    };
    web.mark(0..1);
    let first = verify(&["--host", &web.address], "live", true, "its end is proved");
    web.pass_seconds(7200);
    web.mark(1..2);
    web.pass_seconds(2);
    let disk = ["--disk", "web.img", "--save-checkpoint", "kept"];
    let second = verify(&disk, "open", false, "may have been cut off");
    verify(&["--disk", "web.img", "--checkpoint", "kept"], "checkpoint", true, "its end is proved");
    assert!(first < second && second[..19] == office.events(&web, MARKER)[1].text("time")[..19]);
    web.mark(2..3);
    web.power_off();
    verify(&["--disk", "web.img", "--checkpoint", "kept"], "shutdown", false, "a signed shutdown");
}

#[test]
fn findings_outlast_a_reboot_until_they_are_accepted() {
    let (office, web) = Office::with_host("findings");
    let upgraded = Image { kernel: "another kernel", ..Image::default() };
    assert!(problems(&office, &web, 0).is_empty());
    web.monitor_note(Kind::Gap, "full", &[("lost", Value::Number(7))]);
    web.monitor_note(Kind::Violation, "dma", &[]);
    web.monitor_note(Kind::Violation, "storm", &[("count", Value::Number(40))]);
    web.monitor_note(Kind::System, "doubt", &[("since", Value::Number(1))]);
    web.reboot(&upgraded).unwrap();

    for _ in 0..2 {
        let status = office.status(&web, 3);
        assert_eq!(codes(&status, "problems"), ["gaps", "violations", "doubt", "changed_boot"]);
        assert_eq!(["gaps", "lost", "violations"].map(|count| status.number(count)), [1, 7, 41]);
        assert_eq!(status["changed"]["kernel"], 2);
    }
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    assert_says(&office.hkctl(&["status", "--archive", "logs"]).exits(3), "new violations: 41");

    office.on(&web, &["status", "--accept"]).ok();
    web.reboot(&upgraded).unwrap();
    assert!(problems(&office, &web, 0).is_empty());
    web.monitor_note(Kind::Violation, "dma", &[]);
    assert_eq!(office.status(&web, 3)["violations"], 1);
}

#[test]
fn a_list_of_hosts_is_one_table() {
    let (office, web) = Office::with_host("table");
    let db = office.host("db");
    let list =
        format!("\u{feff}# Production\r\nweb={}\r\n\r\n{} # db\r\n", web.address, db.address);
    fs::write(office.path("hosts"), &list).unwrap();
    let table = office.hkctl(&["status", "--hosts", "hosts"]).ok();
    let starts = table.lines().map(|line| Vec::from_iter(line.split_whitespace().take(2)));
    assert_eq!(Vec::from_iter(starts), [["HOST", "STATE"], ["web", "healthy"], ["db", "healthy"]]);

    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    fs::write(office.path("hosts"), format!("{list}{}", rude.local_addr().unwrap())).unwrap();
    std::thread::spawn(move || rude.incoming().for_each(drop));
    let ran = office.hkctl(&["status", "--hosts", "hosts", "--format", "json"]).exits(3);
    let found = ran.stdout.lines().map(|line| codes(&Record::parse(line), "problems"));
    assert_eq!(Vec::from_iter(found), [&[][..], &[], &["unreachable"]]);

    fs::write(office.path("hosts"), "web\ndb:port\n").unwrap();
    assert_says(&office.hkctl(&["status", "--hosts", "hosts"]).exits(2), "hosts:2");
}

#[test]
fn a_closed_pipe_turns_no_bad_verdict_into_a_success() {
    let (office, web) = Office::with_host("closed-pipe");
    let unread = |mut command: Hkctl| {
        command.0.stdout(must(std::io::pipe()).1);
        command
    };
    web.mark(0..3);
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    let verify = || unread(office.hkctl(&["verify", "--archive", "logs"]));
    verify().args(&["--save-checkpoint", "saved"]).ok();
    assert!(office.path("saved").exists());
    must(fs::remove_file(office.path("logs/web/head")));
    verify().exits(1);

    unread(office.on(&web, &["status"])).ok();
    web.pass_seconds(3600);
    unread(office.on(&web, &["status"])).exits(3);
}

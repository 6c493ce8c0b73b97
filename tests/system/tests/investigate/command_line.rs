//! What needs no log: settings files, help, completions and man pages.

use std::fs;

use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::{Hkctl, must, scratch};

fn check(contents: impl AsRef<[u8]>) -> Hkctl {
    let file = scratch("settings").join("host.toml");
    must(fs::write(&file, contents));
    Hkctl::new(&["config", "check"]).arg(file)
}

fn commands() -> Vec<String> {
    let help = Hkctl::new(&["--help"]).ok();
    let list =
        help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let names = list.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !matches!(*name, "" | "help")).map(String::from).collect()
}

#[test]
fn a_settings_file_means_the_same_however_it_was_saved() {
    let clean = check("[protection]\ndeadline = \"100us\"\nseal = \"copy\"\n").ok();
    assert!(clean.contains("deadline = \"100us\"\nseal = \"copy\"\n"), "{clean}");
    let typed = "\u{feff}[protection]\r\ndeadline = \"100 µs\"\r\nseal = \"Copy\"\r\n";
    assert_eq!(check(typed).ok(), clean);
    assert_eq!(
        check(typed.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).ok(),
        clean
    );
    assert_eq!(check(&clean).ok(), clean);
}

#[test]
fn a_faulty_settings_file_is_refused_with_its_line() {
    let ran = check("[protection]\ndedline = \"1ms\"\n").exits(2);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("host.toml, line 2: "), "{ran:?}");
    assert!(ran.stderr.contains("did you mean \"deadline\"?"), "{ran:?}");
    assert!(check(vec![b'#'; 2 << 20]).exits(2).stderr.contains("over 1 MiB"));
}

#[test]
fn audit_rules_may_have_any_line_ends_and_must_hold_a_rule() {
    let narrow = |contents: &str| {
        let file = scratch("rules").join("audit.rules");
        must(fs::write(&file, contents));
        Hkctl::new(&["audit-rules", "--narrow"]).arg(file)
    };
    assert_eq!(narrow("# mine\r\u{feff}-w /a -p x\r").ok(), narrow("-w /a -p x\n").ok());
    assert!(narrow("# mine\n").exits(2).stderr.contains("has no rule"));
}

#[test]
fn every_command_has_examples_in_its_help_and_its_man_page() {
    let (folder, commands) = (scratch("man"), commands());
    assert!(commands.iter().any(|name| name == "trace"));
    Hkctl::new(&["man", "--out"]).arg(&folder).ok();
    for name in commands {
        let example = format!("hkctl {name}");
        let help = Hkctl::new(&[&name, "--help"]).ok();
        assert!(
            help.split_once("Examples:").is_some_and(|(_, rest)| rest.contains(&example)),
            "{name}"
        );
        let page = folder.join(format!("hkctl-{name}.1"));
        let page = must(tool("groff").args(["-man", "-Tascii", "-k", "-P-cbou"]).arg(page).read());
        assert!(
            page.split_once("EXAMPLES").is_some_and(|(_, rest)| rest.contains(&example)),
            "{page}"
        );
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = scratch("completions").join("hkctl.bash");
    must(fs::write(&script, Hkctl::new(&["completions", "bash"]).ok()));
    let complete = r#"source "$1"; COMP_WORDS=(hkctl trace --subt); COMP_CWORD=2
        _hkctl hkctl --subt trace; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        must(tool("bash").args(["-c", complete, "bash"]).arg(script).read()).trim(),
        "--subtree"
    );
}

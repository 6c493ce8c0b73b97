//! Passwords that pass through a real sudo, in every output.

use hk_system_tests::Host;

use crate::queries::duckdb;

const SECRET: &str = "Xyzzy";

fn leaks(output: &str) -> bool {
    let forms = [SECRET.into(), hex::encode(SECRET), hex::encode_upper(SECRET)];
    // Audit's format writes some values in hexadecimal, whatever they hold.
    forms.iter().any(|form| output.contains(form) || output.contains(&hex::encode_upper(form)))
}

#[test]
fn a_password_given_to_sudo_is_in_no_output() {
    let host = Host::new("secrets").packages("sudo");
    host.run(&format!(
        r#"printf 'Defaults logfile=/var/log/sudo.log\nroot ALL=(ALL) NOPASSWD: ALL\n' >/etc/sudoers
        chmod 440 /etc/sudoers
        sudo true mysql --password={SECRET}
        sudo true redis-cli -a 'two {SECRET}'
        sudo sh -c 'echo "alice:{SECRET} $$" | chpasswd; : >/tmp/done'
        sudo true curl https://alice:{SECRET}@example.org/"#
    ));
    assert_eq!(host.records(&["--event", "command", "--text", SECRET]).len(), 4);
    let rule = "title: Sudo\nlogsource: {}\ndetection: {s: [COMMAND], condition: s}";
    let rule = host.write("rule.yml", rule);
    let commands: [&[&str]; 8] = [
        &["log"],
        &["log", "--format", "json"],
        &["log", "--format", "audit"],
        &["tree"],
        &["trace", "/tmp/done"],
        &["trace", "/tmp/done", "--format", "dot"],
        &["report"],
        &["detect", "--rules", rule.to_str().unwrap()],
    ];
    for words in commands {
        assert!(leaks(&host.hkctl(words).ok()), "{words:?}");
        for flags in [&["--redact-secrets"][..], &["--redact", SECRET]] {
            let output = host.hkctl(words).args(flags).ok();
            let leaked: Vec<_> = output.lines().filter(|line| leaks(line)).collect();
            assert!(leaked.is_empty(), "{words:?} {flags:?}: {leaked:#?}");
        }
    }
    for (flag, is_in_table) in [("--keep-secrets", true), ("--redact-secrets", false)] {
        host.hkctl(&["export", flag]).arg("--parquet").arg(host.state.join("table")).ok();
        let table = duckdb(&host.state, &["SELECT message, argv, extra FROM records"]);
        assert_eq!(leaks(&table[0]), is_in_table);
    }
}

use hk_event::samples::{Story, daemon};
use hk_event::{Event, Field, Kind, Value, json};

use crate::flags;

fn redacted(typed: &[&str], by_default: bool, mut events: Vec<Event>) -> Vec<Event> {
    let redactor = flags(typed).unwrap().redact.redactor(by_default).unwrap();
    events.iter_mut().for_each(|event| redactor.apply(event));
    events
}

/// Arguments are divided by `|`.
fn command(typed: &[&str], by_default: bool, argv: &str) -> String {
    let mut story = Story::default();
    story.exec(&daemon(1, "/bin/sh"), &argv.split('|').collect::<Vec<_>>());
    let event = redacted(typed, by_default, story.events).remove(0);
    let result = String::from_utf8(event.argv.as_ref().unwrap().join(&b'|')).unwrap();
    assert_eq!(event.field(Field::Redacted).is_some(), result != argv, "{argv}");
    result.replace("[redacted]", "#")
}

#[test]
fn common_secrets_are_masked_and_nothing_else() {
    for (argv, expected) in [
        ("mysql|-u|root|-phunter2|shop", "mysql|-u|root|-p#|shop"),
        ("app|--password|two words|--verbose", "app|--password|#|--verbose"),
        ("env|DB_PASSWORD=two words|app", "env|DB_PASSWORD=#|app"),
        ("sh|-c|TOKEN=abc ./run; rm -rf /", "sh|-c|TOKEN=# ./run; rm -rf /"),
        ("curl|-u|bob:pw|https://example.org", "curl|-u|bob:#|https://example.org"),
        ("curl|-H|Authorization: Bearer abc.def-1", "curl|-H|Authorization: Bearer #"),
        ("curl|-d|{\"password\": \"a b\"}", "curl|-d|{\"password\": #}"),
        ("git|clone|https://bob:p@ss@example.org/r", "git|clone|https://bob:#@example.org/r"),
        ("sshpass|-p|pw|ssh|host", "sshpass|-p|#|ssh|host"),
        ("sshpass|-p|pw|ssh|-p|22|host", "sshpass|-p|#|ssh|-p|22|host"),
        ("app|--password=a&b;c d|next", "app|--password=#|next"),
        ("curl|http://h/?token=abc&page=2", "curl|http://h/?token=#&page=2"),
        ("mysql|-e|select 1; select 2|-pabc", "mysql|-e|select 1; select 2|-p#"),
        ("redis-cli|-h|db|-a|two words|ping", "redis-cli|-h|db|-a|#|ping"),
        ("sh|-c|redis-cli ping; ls -a /srv", "sh|-c|redis-cli ping; ls -a /srv"),
        ("psql|--password|-h|db", "psql|--password|-h|db"),
        ("curl|http://host:80/a@b", "curl|http://host:80/a@b"),
        ("mkdir|-p|/etc/passwd.d|PWD=/root", "mkdir|-p|/etc/passwd.d|PWD=/root"),
        ("mysql|-p||shop", "mysql|-p||shop"),
    ] {
        assert_eq!(command(&[], true, argv), expected);
        assert_eq!(command(&["--redact-secrets"], false, argv), expected);
        assert_eq!(command(&["--keep-secrets"], true, argv), argv);
        assert_eq!(command(&[], false, argv), argv);
    }
}

/// Each has the secret `Xyzzy` or `Xyzzy Plugh`.
const SCRIPTS: &[&str] = &[
    "true mysql --password=Xyzzy",
    "mysql '--password=Xyzzy Plugh' shop",
    r"mysql --password=Xyzzy\ Plugh",
    "mysql -e 'select 1; select 2' -p'Xyzzy Plugh'",
    "mysql -e \"CREATE USER bob IDENTIFIED BY 'Xyzzy Plugh'\"",
    "psql -c \"ALTER USER bob WITH PASSWORD 'Xyzzy'\"",
    "mysqladmin -u root password Xyzzy",
    "PGPASSWORD=a'Xyzzy Plugh'b psql",
    "DB_PASS=Xyzzy app; echo Xyzzy",
    "app '--token' 'Xyzzy Plugh'",
    "app --password -Xyzzy",
    "app --password \"Xyzzy Plugh",
    "echo bob:Xyzzy | chpasswd",
    "echo 'bob:Xyzzy Plugh'|sudo /usr/sbin/chpasswd -c SHA512",
    r"printf '%s:%s\n' bob Xyzzy | chpasswd",
    "chpasswd <<< 'bob:Xyzzy Plugh'",
    "chpasswd <<EOF\nbob:Xyzzy\neve:Plugh\nEOF",
    "cat <<EOF | chpasswd\nbob:Xyzzy\nEOF",
    r#"echo -e "Xyzzy\nXyzzy" | passwd bob"#,
    "(echo Xyzzy; echo Xyzzy) | smbpasswd -s bob",
    "echo Xyzzy | sudo -S id",
    "echo Xyzzy | docker login -u bob --password-stdin",
    "docker login -u bob -p Xyzzy",
    "redis-cli -a Xyzzy ping",
    "redis-cli AUTH Xyzzy",
    "REDISCLI_AUTH=Xyzzy redis-cli",
    "redis-cli -u redis://:Xyzzy@db",
    "mongosh -u bob -p Xyzzy",
    "useradd -p Xyzzy bob",
    "ldappasswd -x -w Xyzzy -s Plugh",
    "htpasswd -bc /etc/users bob Xyzzy",
    "htpasswd -nbB bob Xyzzy",
    "cd /srv&&TOKEN='Xyzzy Plugh' ./run",
    "openssl rsa -passin pass:Xyzzy -passout pass:Plugh",
    "openssl passwd -6 Xyzzy",
    "keytool -storepass Xyzzy",
    "ssh-keygen -N 'Xyzzy Plugh'",
    "zip -P Xyzzy a.zip a",
    "7z a -pXyzzy a.7z",
    "smbclient -U bob%Xyzzy //host/share",
    "mount -t cifs -o user=bob,password=Xyzzy //host/share /mnt",
    "curl -su 'bob:Xyzzy Plugh' host",
    "curl -H 'X-Api-Key: Xyzzy' -H 'Cookie: a=b; session=Plugh' host",
    r#"curl -d '{"password":"Xyzzy\" Plugh"}' host"#,
    "git clone https://bob@example.org:Xyzzy/Plugh@example.org/r",
    "aws configure set aws_secret_access_key Xyzzy",
    "rabbitmqctl add_user bob Xyzzy",
];

fn leaks(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    ["Xyzzy", "Plugh"]
        .iter()
        .any(|word| text.contains(word) || text.contains(&hex::encode_upper(word)))
}

#[test]
fn a_secret_is_in_no_field_however_its_command_is_logged() {
    for script in SCRIPTS {
        let (mut story, sudo) = (Story::default(), daemon(1, "/usr/bin/sudo"));
        story.exec(&sudo, &["sh", "-c", script]);
        let escaped = script.replace('\\', r"\\").replace('\'', r"\'").replace('\n', "#012");
        let in_url = script.replace('%', "%25").replace(' ', "%20").replace('=', "%3D");
        for line in [
            format!("bob : PWD=/ ; USER=root ; COMMAND=/bin/sh -c '{escaped}'"),
            format!("{{\"command\": {script:?}}}"),
            format!("COMMAND=/bin/sh -c '{}'", escaped.replace(' ', "\n    ")),
            format!("GET /run/{in_url} HTTP/1.1"),
            format!("proctitle={}", hex::encode_upper(format!("sh\0-c\0{script}"))),
        ] {
            story.line(&sudo, "/var/log/app", line);
        }
        let audit = story.event(&sudo, Kind::Auth, "command");
        audit.message =
            Some(format!("cmd={} res=success", hex::encode_upper(script)).as_bytes().into());
        audit.push(Field::Command, Value::text(script));
        let masked = redacted(&[], true, story.events.clone());
        for (original, masked) in story.events.iter().zip(&masked) {
            let [mut before, mut after] = [Vec::new(), Vec::new()];
            json::write(original, &mut before);
            json::write(masked, &mut after);
            assert!(
                leaks(&before) && masked.field(Field::Redacted).is_some(),
                "{script}: {masked:?}"
            );
            assert!(!leaks(&after), "{script}: {}", String::from_utf8_lossy(&after));
        }
    }
}

fn message(typed: &[&str], line: &str) -> String {
    let mut story = Story::default();
    story.line(&daemon(1, "/app"), "/var/log/app", line);
    let event = redacted(typed, false, story.events).remove(0);
    String::from_utf8_lossy(&event.message.unwrap()).replace("[redacted]", "#")
}

#[test]
fn what_is_around_a_secret_stays() {
    for (line, expected) in [
        ("echo bob:hunter2 | chpasswd; id", "echo bob:# | chpasswd; id"),
        ("COMMAND=/bin/app '--password=a b' run", "COMMAND=/bin/app '--password=#' run"),
        ("echo 'eve:x:0:0' | tee -a /etc/passwd", "echo 'eve:x:0:0' | tee -a /etc/passwd"),
        ("Failed password for bob from 10.0.0.9", "Failed password for bob from 10.0.0.9"),
        ("passwd: password updated successfully", "passwd: password updated successfully"),
    ] {
        assert_eq!(message(&["--redact-secrets"], line), expected);
    }
}

#[test]
fn a_pattern_of_the_users_sees_through_encodings() {
    for encoded in
        ["612062C3A9", "a%20b%C3%A9", r"a\x20b\303\251", "a#040bé", r"a\ bé", "eCBhIGLDqQ"]
    {
        assert_eq!(message(&["--redact", "a bé"], &format!("v={encoded} ok")), "v=# ok");
    }
}

#[test]
fn audits_command_has_no_quotes_so_a_secret_runs_to_the_next_option() {
    let (mut story, command) = (Story::default(), "app --password=Xyzzy Plugh -v");
    let audit = story.event(&daemon(1, "/usr/bin/sudo"), Kind::Auth, "command");
    audit.message = Some(format!("cmd={}", hex::encode_upper(command)).as_bytes().into());
    audit.push(Field::Command, Value::text(command));
    let event = redacted(&[], true, story.events).remove(0);
    assert_eq!(event.text(Field::Command), Some(&b"app --password=[redacted] -v"[..]));
    assert!(!leaks(&event.message.unwrap()));
}

#[test]
fn a_secret_in_a_path_or_a_changed_root_is_masked() {
    let mut story = Story::default();
    let root = Some(b"/jail/Xyzzy123"[..].into());
    let wget = hk_event::Process { root, ..(*daemon(1, "/bin/wget")).clone() }.into();
    story.touch(&wget, "openat", "/tmp/file?token=Xyzzy123");
    let event = redacted(&[], true, story.events).remove(0);
    assert_eq!(event.path(), Some(&b"/tmp/file?token=[redacted]"[..]));
    assert_eq!(event.process.unwrap().root.as_deref(), Some(&b"/jail/[redacted]"[..]));
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]
    #[test]
    fn any_text_is_marked_exactly_if_it_is_changed(
        text in r#"(token=|--pass |mysql |-p|echo |\|su|-c|%3D|746F6B656E3D|[ '"\\;&\x00aé]){0,12}"#,
    ) {
        let mut story = Story::default();
        story.line(&daemon(1, "/app"), "/log", &text);
        story.exec(&daemon(1, "/app"), &text.split('\0').collect::<Vec<_>>());
        for (masked, original) in redacted(&[], true, story.events.clone()).iter().zip(&story.events) {
            let is_same = (&masked.message, &masked.argv, &masked.file) == (&original.message, &original.argv, &original.file);
            assert_eq!(masked.field(Field::Redacted).is_none(), is_same);
        }
    }
}

#[test]
fn a_file_of_patterns_is_refused_past_its_limits() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let typed = ["--redact-file", file.path().to_str().unwrap()];
    for (text, cause) in
        [("\\w{200}\n".repeat(3000), "MiB once compiled"), ("\\w".repeat(400_000), "bytes long")]
    {
        std::fs::write(&file, text).unwrap();
        let error = flags(&typed).unwrap().redact.redactor(false).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_pattern_masks_its_groups_or_its_whole_match() {
    assert_eq!(command(&["--redact", r"--pin (\d+)"], false, "a|--pin|1234|5"), "a|--pin|#|5");
    assert_eq!(command(&["--redact", "b c", "--redact", "cd"], false, "ab|cde"), "a#|#e");
    assert_eq!(command(&["--redact", "x*"], false, "ab"), "ab");
}

#[test]
fn a_masked_name_is_in_no_field_of_any_record() {
    let original = Story::break_in().events;
    let events = redacted(&["--redact", r"mallory|shadow|203\.0\.113\.7"], false, original.clone());
    let mut text = Vec::new();
    for (event, original) in events.iter().zip(&original) {
        json::write(event, &mut text);
        assert_eq!(event.field(Field::Redacted) == Some(&Value::Flag(true)), event != original);
    }
    let text = String::from_utf8(text).unwrap();
    assert!(["mallory", "shadow", "203.0"].iter().all(|secret| !text.contains(secret)), "{text}");
    assert!(text.contains("/etc/[redacted]") && text.contains("198.51.100.9:4444"));
}

#[test]
fn a_secret_does_not_end_at_a_byte_that_is_not_text() {
    let mut story = Story::default();
    story.line(&daemon(1, "/app"), "/var/log/app", b"password=ab\xffcd ok");
    let event = redacted(&[], true, story.events).remove(0);
    assert_eq!(event.message.as_deref(), Some(&b"password=[redacted] ok"[..]));
}

#[test]
fn a_file_of_patterns_names_its_faulty_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let typed = ["--redact-file", file.path().to_str().unwrap()];
    std::fs::write(&file, "\u{feff}one\r\n# two\r\n\r\nthree \r\n").unwrap();
    assert_eq!(command(&typed, false, "one|# two|three"), "#|# two|#");
    std::fs::write(&file, "one\n(two\n").unwrap();
    let error = flags(&typed).unwrap().redact.redactor(false).unwrap_err().to_string();
    assert!(error.contains("line 2"), "{error}");
    std::fs::write(&file, "# none\n").unwrap();
    assert!(flags(&typed).unwrap().redact.redactor(false).is_err());
}

#[test]
fn every_field_that_a_host_chooses_is_masked() {
    use hk_event::{Bytes, File, Process, Type};
    let (secret, some) = (Bytes::from(&b"hunter2"[..]), || Some(Bytes::from(&b"hunter2"[..])));
    #[rustfmt::skip]
    let process = Process {
        comm: secret.clone(), exe: Some(File::named(&secret)), cwd: some(), root: some(),
        tty: some(), user: some(), login_user: some(), unit: some(), cgroup: some(),
        container: some(), container_name: some(), image: some(), pod: some(),
        host_user: some(), namespace: some(),
        ..Process::default()
    };
    let mut story = Story::default();
    let event = story.touch(&process.into(), "renameat", &secret);
    (event.file2, event.message) = (event.file.clone(), some());
    event.argv = Some([secret.clone()].into());
    event.call.as_mut().unwrap().after = event.process.clone();
    for &field in Field::ALL {
        match (field.of_type(), field.is_stored()) {
            (Type::Text | Type::Name, true) => event.push(field, Value::Text(secret.clone())),
            (Type::Texts, true) => event.push(field, Value::Texts([secret.clone()].into())),
            (Type::Object, true) => event.push(field, Value::Pairs([secret.clone()].into())),
            (Type::Text | Type::Name | Type::Texts, _) => assert!(event.get(field).is_some()),
            _ => {}
        }
    }
    flags(&["--redact", "hunter2"]).unwrap().redact.redactor(false).unwrap().apply(event);
    let bytes = format!("{:?}", &*secret);
    assert!(!format!("{event:?}").contains(bytes.trim_matches(['[', ']'])), "{event:?}");
}

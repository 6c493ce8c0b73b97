//! Each way out, read back.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;

use hk_event::samples::{HOSTILE, Story, daemon};
use hk_event::schema::Schema;
use hk_event::{Event, Host};
use hk_fleet::export::syslog::{DEFAULT_MAX_BYTES, Destination};
use hk_fleet::export::{JsonLines, Message, Sink, Syslog, Table, TableError};
use hk_fleet::net::Tls;
use parquet::file::reader::SerializedFileReader;
use serde_json::Value;

fn encoded(sink: &impl Sink, event: &Event) -> Vec<u8> {
    let mut bytes = Vec::new();
    sink.encode(event, &mut bytes);
    bytes
}

fn send_all(sink: &impl Sink, events: &[Event]) {
    for event in events {
        sink.send(&[Message { host: &event.host, bytes: &encoded(sink, event) }]).unwrap();
    }
}

fn syslog(url: &str) -> Syslog {
    Syslog::new(url.parse().unwrap(), &Tls::default(), Schema::Json, DEFAULT_MAX_BYTES).unwrap()
}

fn message(event: &Event) -> String {
    String::from_utf8(encoded(&syslog("unused"), event)).unwrap()
}

fn record_in(message: &str) -> Value {
    serde_json::from_str(message.splitn(8, ' ').last().unwrap()).unwrap()
}

#[test]
fn a_file_cut_at_any_point_resumes_with_each_record_once() {
    let (folder, events) = (tempfile::tempdir().unwrap(), Story::hostile().events);
    for schema in [Schema::Json, Schema::Ecs, Schema::Ocsf] {
        let path = folder.path().join(format!("{schema:?}.jsonl"));
        send_all(&JsonLines::open(&path, schema).unwrap(), &events);
        let whole = fs::read(&path).unwrap();
        let newline = whole.iter().position(|&byte| byte == b'\n').unwrap();
        for cut in [0, 3, newline, newline + 1, whole.len() / 2, whole.len() - 1, whole.len()] {
            fs::write(&path, &whole[..cut]).unwrap();
            let sink = JsonLines::open(&path, schema).unwrap();
            let after = sink.last_cursor(&events[0].host.id).unwrap();
            send_all(&sink, &events[events.partition_point(|e| Some(e.cursor) <= after)..]);
            assert!(fs::read(&path).unwrap() == whole, "{schema:?}, cut at {cut}");
        }
    }
}

#[test]
fn each_host_has_its_own_cursor_in_a_shared_file() {
    let (folder, mut story) = (tempfile::tempdir().unwrap(), Story::break_in());
    story.line(
        &daemon(1, "/a"),
        "/log",
        r#","host_id":"other","cursor":"c1-9-9-9-9""#.repeat(9000),
    );
    story.events[2].host = Arc::new(Host { name: "db".into(), id: "other".into() });
    for schema in [Schema::Json, Schema::Ecs, Schema::Ocsf] {
        let open = || JsonLines::open(&folder.path().join(format!("{schema:?}")), schema).unwrap();
        send_all(&open(), &story.events);
        let (sink, last) = (open(), story.events.last().unwrap());
        assert_eq!(sink.last_cursor("other").unwrap(), Some(story.events[2].cursor));
        assert_eq!(sink.last_cursor(&last.host.id).unwrap(), Some(last.cursor));
        assert_eq!(sink.last_cursor("unknown").unwrap(), None);
    }
}

#[test]
fn a_rotated_file_is_made_again_and_a_foreign_one_is_left_alone() {
    let (folder, events) = (tempfile::tempdir().unwrap(), Story::break_in().events);
    let path = folder.path().join("log.jsonl");
    let sink = JsonLines::open(&path, Schema::Json).unwrap();
    send_all(&sink, &events[..2]);
    fs::rename(&path, folder.path().join("log.1")).unwrap();
    send_all(&sink, &events[2..3]);
    assert_eq!(fs::read_to_string(&path).unwrap().lines().count(), 1);

    fs::write(&path, "my notes").unwrap();
    assert!(JsonLines::open(&path, Schema::Json).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "my notes");
}

#[test]
fn a_syslog_message_is_one_printable_line_that_keeps_the_bytes() {
    let mut story = Story::hostile();
    story.line(&daemon(7, "/a"), "/log", "é🙂");
    let messages: Vec<_> = story.events.iter().map(message).collect();
    assert!(messages.concat().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    assert!(
        messages[2]
            .starts_with("<110>1 2026-03-01T12:00:02.000000Z web_1 hitchhiker 11 syscall - {")
    );
    let hex: String = HOSTILE.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(record_in(&messages[2])["path_hex"], hex);
    assert_eq!(record_in(messages.last().unwrap())["message"], "é🙂");
}

#[test]
fn a_long_record_is_cut_to_valid_json_that_says_so() {
    let mut story = Story::default();
    story.exec(&daemon(1, "/a"), &vec!["é"; 30_000]);
    story.exec(&daemon(1, "/a"), &vec![""; 30_000]);
    story.line(&daemon(1, "/a"), &"/long".repeat(800), HOSTILE.repeat(1000));
    for event in &story.events {
        let message = message(event);
        assert!((2000..=DEFAULT_MAX_BYTES).contains(&message.len()), "{}", message.len());
        let record = record_in(&message);
        assert!(record["truncated"] == true && record["cursor"] == event.cursor.to_string());
    }
}

#[test]
fn each_transport_delivers_the_message() {
    let (folder, events) = (tempfile::tempdir().unwrap(), Story::hostile().events);
    let expected = message(&events[1]);
    let send = |to: String| send_all(&syslog(&to), &events[1..2]);
    let mut datagram = [0; DEFAULT_MAX_BYTES];

    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    send(format!("tcp://{}", tcp.local_addr().unwrap()));
    let mut stream = String::new();
    tcp.accept().unwrap().0.read_to_string(&mut stream).unwrap();
    assert_eq!(stream, format!("{} {expected}", expected.len()));

    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    send(format!("udp://{}", udp.local_addr().unwrap()));
    let len = udp.recv(&mut datagram).unwrap();
    assert_eq!(&datagram[..len], expected.as_bytes());

    let path = folder.path().join("log");
    let unix = UnixDatagram::bind(&path).unwrap();
    send(format!("unix://{}", path.display()));
    let len = unix.recv(&mut datagram).unwrap();
    assert_eq!(&datagram[..len], expected.as_bytes());
}

#[test]
fn a_destination_has_a_default_transport_and_port() {
    assert_eq!("siem".parse(), Ok(Destination::Tcp("siem:514".into())));
    assert_eq!("UDP://[::1]".parse(), Ok(Destination::Udp("[::1]:514".into())));
    assert_eq!("tls://siem".parse(), Ok(Destination::Tls("siem:6514".into())));
    assert_eq!("fe80::1".parse(), Ok(Destination::Tcp("[fe80::1]:514".into())));
    for wrong in ["", ":514", "tls://siem/path", "relp://siem", "tcp://siem:syslog", "unix://log"] {
        assert!(wrong.parse::<Destination>().is_err(), "{wrong}");
    }
}

fn export(root: &Path, events: &[Event], force: bool) -> Result<(u64, usize), TableError> {
    let mut table = Table::new(root);
    events.iter().try_for_each(|event| table.push(vec![event.clone()]))?;
    table.finish(force)
}

fn rows(root: &Path, day: &str) -> Vec<String> {
    let files = fs::read_dir(root.join("host=web%201").join(day)).unwrap();
    let readers = files.map(|entry| File::open(entry.unwrap().path()).unwrap());
    let rows = readers.flat_map(|file| SerializedFileReader::new(file).unwrap());
    rows.map(|row| row.unwrap().to_string()).collect()
}

#[test]
fn a_table_has_each_record_once_however_often_it_is_exported() {
    let (folder, mut events) = (tempfile::tempdir().unwrap(), Story::break_in().events);
    events[5].time -= 86_400 * 1_000_000_000;
    for _ in 0..2 {
        assert_eq!(export(folder.path(), &events, false).unwrap(), (events.len() as u64, 2));
    }
    assert_eq!(rows(folder.path(), "day=2026-02-28").len(), 1);
    let today = rows(folder.path(), "day=2026-03-01");
    assert_eq!(today.len(), events.len() - 1);
    for cell in [r#"argv: ["/bin/cat", "/etc/shadow"]"#, "remote_port: 4444", "child: 100"] {
        assert!(today.iter().any(|row| row.contains(cell)), "{cell} in {today:#?}");
    }

    let refusal = export(folder.path(), &events[..3], false);
    assert!(matches!(refusal, Err(TableError::WouldShrink { new: 3, .. })));
    assert_eq!(rows(folder.path(), "day=2026-03-01").len(), today.len());
    export(folder.path(), &events[..3], true).unwrap();
    assert_eq!(rows(folder.path(), "day=2026-03-01").len(), 3);
}

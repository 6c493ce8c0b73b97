//! The Elastic Common Schema. Fields that it has no place for are in `hitchhiker`.

use std::net::IpAddr;

use super::activity::{self, Activity, FileAction, is_inbound, last_part};
use super::document::{Document, Form, Place, object};
use super::record_id;
use crate::search::{is_exec, login_address, succeeded, texts};
use crate::{Alarm, Event, Field, Kind, Name, Side, ValueRef, text};

const VERSION: &str = "9.4.0";
pub const OPENING: &str = "{\"@timestamp\":\"";

/// The severity of an ordinary record, and then those that Elastic's rules give their levels.
const SEVERITIES: [u8; 5] = [0, 21, 47, 73, 99];

pub fn write(event: &Event, out: &mut Vec<u8>) {
    let (activity, mut document) = (Activity::of(event), Document::new());
    out.extend_from_slice(OPENING.as_bytes());
    ValueRef::Time(event.time).write(out);
    out.extend_from_slice(b"\",\"hitchhiker\":");
    document.take(event, |field| place(field, event, activity), out);
    describe_event(event, activity, &mut document);
    describe_subjects(event, activity, &mut document);
    document.finish(out);
}

fn place(field: Field, event: &Event, activity: Activity) -> Place {
    use Form::*;
    // After an exec, `process` is the new program. The old one keeps our names.
    let has_started = activity == Activity::Launch && is_exec(event);
    // In a login, `user` is whoever logs in, and not the process's user.
    let is_login = matches!(activity, Activity::Logon | Activity::Logoff | Activity::SessionStart);
    let is_second = matches!(activity, Activity::File(_, Side::Second));
    let (is_net, is_inbound) = (event.kind == Kind::Net, is_inbound(event) == Some(true));
    let by_direction = |inbound, outbound| if is_inbound { inbound } else { outbound };
    Some(match field {
        Field::Host => ("host.name", Text),
        Field::Message => ("message", Text),
        Field::Errno | Field::Error => ("error.code", Text),

        Field::Pid => ("process.pid", Long),
        Field::Tid => ("process.thread.id", Long),
        Field::Ppid => ("process.parent.pid", Long),
        Field::Comm if !has_started => ("process.name", Text),
        Field::Exe if !has_started => ("process.executable", Text),
        Field::Cwd => ("process.working_directory", Text),
        Field::Argv if has_started => ("process.args", Texts),
        Field::Env => ("process.env_vars", Texts),
        Field::Sha256 if has_started => ("process.hash.sha256", Text),
        Field::Capabilities if !has_started => ("process.thread.capabilities.effective", Texts),
        Field::CommandLine if event.process.is_some() => ("process.command_line", Text),
        Field::Container => ("container.id", Text),
        Field::ContainerName => ("container.name", Text),
        Field::Image => ("container.image.name", Text),
        Field::Pod => ("orchestrator.resource.name", Text),
        Field::Namespace => ("orchestrator.namespace", Text),

        Field::Uid if is_login => ("process.real_user.id", Text),
        Field::User if is_login => ("process.real_user.name", Text),
        Field::Uid => ("user.id", Text),
        Field::User => ("user.name", Text),
        Field::Euid if !has_started => ("process.user.id", Text),
        Field::Gid => ("process.real_group.id", Text),
        Field::Egid if !has_started => ("process.group.id", Text),
        Field::Account if is_login => ("user.name", Text),
        Field::AccountId if is_login => ("user.id", Text),
        Field::Account if activity == Activity::Group => ("group.name", Text),
        Field::AccountId if activity == Activity::Group => ("group.id", Text),
        Field::Account => ("user.target.name", Text),
        Field::AccountId => ("user.target.id", Text),
        Field::Address if event.kind == Kind::Auth => ("source.address", Text),

        Field::Path if event.kind == Kind::App => ("log.file.path", Text),
        Field::Path if !is_second => ("file.path", Text),
        Field::Path2 if is_second => ("file.path", Text),
        Field::Inode if !is_second => ("file.inode", Text),
        Field::Mode if !is_second => ("file.mode", Text),
        Field::OwnerUid if !is_second => ("file.uid", Text),
        Field::OwnerGid if !is_second => ("file.gid", Text),
        Field::Target => ("file.target_path", Text),
        // With a length, it is the hash of only a part.
        Field::Sha256 if event.field(Field::Length).is_none() => ("file.hash.sha256", Text),

        Field::Proto => ("network.transport", Text),
        Field::Local if is_net => (by_direction("destination", "source"), Endpoint),
        Field::Remote if is_net => (by_direction("source", "destination"), Endpoint),
        Field::RemoteName if is_net => (by_direction("source.domain", "destination.domain"), Text),
        Field::Sent if is_net => (by_direction("destination.bytes", "source.bytes"), Long),
        Field::Received if is_net => (by_direction("source.bytes", "destination.bytes"), Long),
        Field::Question => ("dns.question.name", Text),
        Field::Rcode => ("dns.response_code", Text),

        Field::Rule => ("rule.name", Text),
        Field::RuleId => ("rule.id", Text),
        Field::Tags => ("tags", Texts),
        _ => return None,
    })
}

/// The values of `event.category` and `event.type`.
fn classify(event: &Event, activity: Activity) -> (Option<&'static str>, &'static [&'static str]) {
    let (category, types): (_, &[_]) = match (activity, &event.name) {
        (Activity::Launch | Activity::Fork, _) => ("process", &["start"]),
        (Activity::Exit, _) => ("process", &["end"]),
        (Activity::Call, _) => ("process", &["info"]),
        (Activity::File(FileAction::Create, _), _) => ("file", &["creation"]),
        (Activity::File(FileAction::Delete, _), _) => ("file", &["deletion"]),
        (Activity::File(FileAction::Open | FileAction::Read, _), _) => ("file", &["access"]),
        (Activity::File(..), _) => ("file", &["change"]),
        (Activity::LoadModule, _) => ("driver", &["start"]),
        (Activity::UnloadModule, _) => ("driver", &["end"]),
        (Activity::Network, Name::Connect | Name::Accept) => ("network", &["connection", "start"]),
        (Activity::Network, Name::Close) => ("network", &["connection", "end"]),
        (Activity::Network, _) => ("network", &["info"]),
        (Activity::Dns, _) => ("network", &["protocol"]),
        (Activity::Logon, _) => ("authentication", &["start"]),
        (Activity::Logoff, Name::Logout) => ("authentication", &["end"]),
        (Activity::Logoff, _) => ("session", &["end"]),
        (Activity::SessionStart, _) => ("session", &["start"]),
        (Activity::Account, Name::UserAdd) => ("iam", &["user", "creation"]),
        (Activity::Account, Name::UserDelete) => ("iam", &["user", "deletion"]),
        (Activity::Account, _) => ("iam", &["user", "change"]),
        (Activity::Group, Name::GroupAdd) => ("iam", &["group", "creation"]),
        (Activity::Group, _) => ("iam", &["group", "deletion"]),
        (Activity::Other, _) if event.kind == Kind::App => return (None, &["info"]),
        (Activity::Other, _) => ("host", &["info"]),
    };
    (Some(category), types)
}

fn describe_event(event: &Event, activity: Activity, document: &mut Document) {
    let is_alert = event.field(Field::Rule).is_some() || Alarm::of(event).is_some();
    let (category, types) = classify(event, activity);
    document.text("ecs.version", VERSION);
    document.text("host.id", &event.host.id);
    document.text("host.os.type", "linux");
    document.text("event.id", record_id(event));
    document.text("event.kind", if is_alert { "alert" } else { "event" });
    document.text("event.module", "hitchhiker");
    document.text("event.dataset", ["hitchhiker.", event.kind.name()].concat());
    document.put(&["event.action"], activity::action(event));
    document.texts("event.category", category);
    document.texts("event.type", types);
    if let Some(succeeded) = succeeded(event) {
        document.text("event.outcome", if succeeded { "success" } else { "failure" });
    }
    if is_alert {
        document.number("event.severity", SEVERITIES[activity::severity(event)]);
        document.texts("threat.technique.id", activity::techniques(event));
    }
    if event.message.is_none() {
        document.text("message", text::summary(event));
    }
}

fn describe_subjects(event: &Event, activity: Activity, document: &mut Document) {
    activity::process_id(event).inspect(|id| document.text("process.entity_id", id));
    if activity == Activity::Launch && is_exec(event) {
        let after = event.call.as_ref().and_then(|call| call.after.as_deref());
        if let Some(path) = after.and_then(|it| it.exe_path()).or(event.resolved_path()) {
            document.text("process.executable", path);
            document.text("process.name", last_part(path));
        }
        if let Some(process) = event.process_after() {
            document.text("process.user.id", process.euid.to_string());
            document.text("process.group.id", process.egid.to_string());
        }
        if let Some(argv) = &event.argv {
            document.text("process.command_line", texts::command_line(argv));
            document.number("process.args_count", argv.len() as i64);
        }
    }
    if let Activity::File(_, side) = activity {
        activity::file(event, side)
            .inspect(|file| document.text("file.name", last_part(&file.path)));
    }
    if let Some(address) = login_address(event).filter(|_| event.kind == Kind::Auth) {
        document.text("source.ip", address.ip().to_canonical().to_string());
    }
    if event.kind == Kind::Net {
        let direction = is_inbound(event).map(|inbound| if inbound { "ingress" } else { "egress" });
        document.text("network.direction", direction.unwrap_or("unknown"));
    }
    if activity == Activity::Dns {
        document.text("network.protocol", "dns");
    }
    if let Some(ValueRef::Texts(answers)) = event.get(Field::Answers) {
        document.list("dns.answers", answers, |answer, out| object(&[("data", answer)], out));
        let ips = answers.iter().filter_map(|it| str::from_utf8(it).ok()?.parse::<IpAddr>().ok());
        document.texts("dns.resolved_ip", ips.map(|ip| ip.to_string()));
    }
}

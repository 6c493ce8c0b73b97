//! The Open Cybersecurity Schema Framework. Fields that it has no place for are in `unmapped`.

use super::activity::{self, Activity, FileAction, is_inbound, last_part};
use super::document::{Document, Form, Place, object};
use super::record_id;
use crate::search::{is_exec, login_address, succeeded, texts};
use crate::{Event, Field, Name, Side, ValueRef, split_pair, text};

const VERSION: &str = "1.8.0";
/// How each line starts. Our own JSON starts the same way.
pub const OPENING: &str = "{\"time\":";

const SEVERITIES: [&str; 5] = ["Informational", "Low", "Medium", "High", "Critical"];
const OTHER: u16 = 99;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Base = 0,
    File = 1001,
    KernelExtension = 1002,
    Kernel = 1003,
    Process = 1007,
    Finding = 2004,
    Account = 3001,
    Authentication = 3002,
    Group = 3006,
    Network = 4001,
    Dns = 4003,
}

impl Class {
    fn name(self) -> &'static str {
        match self {
            Self::Base => "Base Event",
            Self::File => "File System Activity",
            Self::KernelExtension => "Kernel Extension Activity",
            Self::Kernel => "Kernel Activity",
            Self::Process => "Process Activity",
            Self::Finding => "Detection Finding",
            Self::Account => "Account Change",
            Self::Authentication => "Authentication",
            Self::Group => "Group Management",
            Self::Network => "Network Activity",
            Self::Dns => "DNS Activity",
        }
    }
}

/// The class and its activity. A record that lacks what a class requires is a base event.
fn classify(event: &Event, activity: Activity) -> (Class, u16) {
    let has = |fields: &[Field]| fields.iter().any(|&field| event.get(field).is_some());
    let has_endpoint = event.socket.as_ref().is_some_and(|it| it.local.or(it.remote).is_some());
    let (has_actor, has_account) =
        (event.process.is_some(), has(&[Field::Account, Field::AccountId]));
    let has_module = has_actor && has(&[Field::Module, Field::Path]);
    match activity {
        Activity::Launch if has_actor => (Class::Process, 1),
        Activity::Fork if has_actor => (Class::Process, OTHER),
        Activity::Exit if has_actor => (Class::Process, 2),
        Activity::File(action, _) if has_actor => (Class::File, file_activity(action)),
        Activity::LoadModule if has_module => (Class::KernelExtension, 1),
        Activity::UnloadModule if has_module => (Class::KernelExtension, 2),
        Activity::Call | Activity::LoadModule | Activity::UnloadModule if has_actor => {
            (Class::Kernel, 4)
        }
        Activity::Network if has_endpoint => (Class::Network, network_activity(event)),
        Activity::Dns if has_endpoint => (Class::Dns, if has(&[Field::Rcode]) { 6 } else { 1 }),
        Activity::Logon if has_account => (Class::Authentication, 1),
        Activity::Logoff if has_account => (Class::Authentication, 2),
        Activity::SessionStart if has_account => (Class::Authentication, OTHER),
        Activity::Account if has_account => (Class::Account, account_activity(&event.name)),
        Activity::Group if has_account => {
            (Class::Group, if event.name == Name::GroupAdd { 6 } else { 5 })
        }
        _ => (Class::Base, OTHER),
    }
}

fn file_activity(action: FileAction) -> u16 {
    match action {
        FileAction::Create => 1,
        FileAction::Read => 2,
        FileAction::Update => 3,
        FileAction::Delete => 4,
        FileAction::Rename => 5,
        FileAction::SetAttributes => 6,
        FileAction::Open => 14,
    }
}

fn network_activity(event: &Event) -> u16 {
    match (&event.name, event.text(Field::Error)) {
        (Name::Connect, Some(b"ECONNREFUSED")) => 5,
        (Name::Connect, _) if succeeded(event) == Some(false) => 4,
        (Name::Connect | Name::Accept, _) => 1,
        (Name::Close, _) => 2,
        (Name::Send | Name::Receive, _) => 6,
        (Name::Listen, _) => 7,
        _ => OTHER,
    }
}

fn account_activity(name: &Name) -> u16 {
    match name {
        Name::UserAdd => 1,
        Name::PasswordChange => 3,
        Name::UserDelete => 6,
        Name::AccountLock => 9,
        Name::AccountUnlock => 12,
        _ => OTHER,
    }
}

pub fn write(event: &Event, out: &mut Vec<u8>) {
    let (activity, mut document) = (Activity::of(event), Document::new());
    let (class, activity_id) = classify(event, activity);
    let is_finding = event.field(Field::Rule).is_some();
    out.extend_from_slice(OPENING.as_bytes());
    ValueRef::Signed(event.time.div_euclid(1_000_000)).write(out);
    out.extend_from_slice(b",\"unmapped\":");

    // A finding has the record as its evidence, where some classes' objects have no place.
    let subjects = match class {
        Class::Kernel | Class::KernelExtension | Class::Group if is_finding => Class::Base,
        _ => class,
    };
    document.prefix = if is_finding { "evidences[]." } else { "" };
    document.take(event, |field| place(field, event, subjects, is_finding), out);
    describe_actor(event, &mut document);
    describe_subjects(event, activity, subjects, is_finding, &mut document);
    document.prefix = "";
    match is_finding {
        true => describe_finding(event, &mut document),
        false => describe_event(event, class, activity_id, &mut document),
    }
    describe_source(event, &mut document);
    document.finish(out);
}

fn place(field: Field, event: &Event, class: Class, is_finding: bool) -> Place {
    use Form::*;
    let is_inbound = is_inbound(event) == Some(true);
    let by_direction = |inbound, outbound| if is_inbound { inbound } else { outbound };
    let is_net = matches!(class, Class::Network | Class::Dns);
    let has_user = matches!(class, Class::Authentication | Class::Account);
    Some(match field {
        Field::Pid => ("actor.process.pid", Integer),
        Field::Tid if event.process.is_some() => ("actor.process.ptid", Long),
        Field::Ppid => ("actor.process.parent_process.pid", Integer),
        Field::Comm => ("actor.process.name", Text),
        Field::Exe => ("actor.process.file.path", Text),
        Field::Cwd => ("actor.process.working_directory", Text),
        Field::Container => ("actor.process.container.uid", Text),
        Field::ContainerName => ("actor.process.container.name", Text),
        Field::Uid => ("actor.user.uid", Text),
        Field::User => ("actor.user.name", Text),
        Field::Session => ("actor.session.uid", Text),
        Field::Tty => ("actor.session.terminal", Text),

        Field::Account if has_user => ("user.name", Text),
        Field::AccountId if has_user => ("user.uid", Text),
        Field::Account if class == Class::Group => ("group.name", Text),
        Field::AccountId if class == Class::Group => ("group.uid", Text),

        Field::Proto if is_net => ("connection_info.protocol_name", Text),
        Field::Local if is_net => (by_direction("dst_endpoint", "src_endpoint"), Endpoint),
        Field::Remote if is_net => (by_direction("src_endpoint", "dst_endpoint"), Endpoint),
        Field::RemoteName if is_net => {
            (by_direction("src_endpoint.hostname", "dst_endpoint.hostname"), Text)
        }
        Field::Sent if is_net && !is_finding => {
            (by_direction("traffic.bytes_in", "traffic.bytes_out"), Long)
        }
        Field::Received if is_net && !is_finding => {
            (by_direction("traffic.bytes_out", "traffic.bytes_in"), Long)
        }
        Field::Question if class == Class::Dns => ("query.hostname", Text),
        Field::Rcode if class == Class::Dns && !is_finding => ("rcode", Text),
        Field::Errno | Field::Error if !is_finding => ("status_code", Text),
        Field::Message if !is_finding => ("message", Text),
        _ => return None,
    })
}

fn describe_event(event: &Event, class: Class, activity_id: u16, document: &mut Document) {
    identify(class, activity_id, document);
    if activity_id == OTHER {
        document.put(&["activity_name"], activity::action(event));
    }
    document.number("status_id", succeeded(event).map_or(0, |worked| if worked { 1 } else { 2 }));
    if event.message.is_none() {
        document.text("message", text::summary(event));
    }
}

fn identify(class: Class, activity_id: u16, document: &mut Document) {
    let uid = class as i64;
    document.number("category_uid", uid / 1000);
    document.number("class_uid", uid);
    document.text("class_name", class.name());
    document.number("activity_id", activity_id);
    document.number("type_uid", uid * 100 + i64::from(activity_id));
}

fn describe_finding(event: &Event, document: &mut Document) {
    let rule = event.text(Field::Rule).unwrap_or_default();
    identify(Class::Finding, 1, document);
    document.put(&["is_alert"], ValueRef::Flag(true));
    document.text("message", text::summary(event));
    document.text("finding_info.uid", record_id(event));
    document.text("finding_info.title", rule);
    document.text("finding_info.analytic.name", rule);
    document.number("finding_info.analytic.type_id", 1);
    event.text(Field::RuleId).inspect(|id| document.text("finding_info.analytic.uid", id));
    document.list("finding_info.attacks", activity::techniques(event), |id, out| {
        let is_sub = id.contains('.');
        out.extend_from_slice(if is_sub { b"{\"sub_technique\":" } else { b"{\"technique\":" });
        object(&[("uid", id.as_bytes())], out);
        out.push(b'}');
    });
}

fn describe_source(event: &Event, document: &mut Document) {
    let severity = activity::severity(event);
    document.number("severity_id", severity as i64 + 1);
    document.text("severity", SEVERITIES[severity]);
    document.text("device.hostname", &event.host.name);
    document.text("device.uid", &event.host.id);
    document.number("device.type_id", 0);
    document.text("metadata.version", VERSION);
    document.text("metadata.uid", record_id(event));
    document.texts("metadata.profiles", ["container", "host"]);
    document.text("metadata.product.name", "Hitchhiker");
    document.text("metadata.product.vendor_name", "Hitchhiker");
    document.put(&["metadata.event_code"], activity::action(event));
}

fn describe_actor(event: &Event, document: &mut Document) {
    activity::process_id(event).inspect(|id| document.text("actor.process.uid", id));
    if let Some(exe) = event.process.as_ref().and_then(|process| process.exe_path()) {
        document.text("actor.process.file.name", last_part(exe));
        document.number("actor.process.file.type_id", 1);
        // An exec's command line is that of the new program, and not the actor's.
        if let Some(line) = event.text(Field::CommandLine).filter(|_| event.argv.is_none()) {
            document.text("actor.process.cmd_line", line);
        }
    }
}

fn describe_subjects(
    event: &Event,
    activity: Activity,
    class: Class,
    is_finding: bool,
    document: &mut Document,
) {
    match (class, activity) {
        (Class::Process, _) => describe_process(event, activity, document),
        (Class::File, Activity::File(action, side)) => {
            describe_file("file", event, side, document);
            if action == FileAction::Rename && !is_finding {
                describe_file("file_result", event, Side::Second, document);
            }
        }
        (Class::KernelExtension, _) => {
            event.text(Field::Module).inspect(|name| document.text("driver.file.name", name));
            describe_file("driver.file", event, Side::First, document);
            document.number("driver.file.type_id", 0);
        }
        (Class::Kernel, _) => {
            document.put(&["kernel.name"], activity::action(event));
            document.put(&["kernel.system_call"], activity::action(event));
            document.number("kernel.type_id", 2);
        }
        (Class::Network | Class::Dns, _) => {
            let direction = is_inbound(event).map_or(0, |inbound| if inbound { 1 } else { 2 });
            document.number("connection_info.direction_id", direction);
            if direction == 0 && class == Class::Network && !is_finding {
                document.put(&["is_src_dst_assignment_known"], ValueRef::Flag(false));
            }
            if let Some(ValueRef::Texts(answers)) = event.get(Field::Answers)
                && (class, is_finding) == (Class::Dns, false)
            {
                document.list("answers", answers, |answer, out| object(&[("rdata", answer)], out));
            }
        }
        (Class::Authentication | Class::Account, _) => {
            if let Some(from) = login_address(event) {
                document.text("src_endpoint.ip", from.ip().to_canonical().to_string());
            }
            if class == Class::Authentication {
                document.text("dst_endpoint.hostname", &event.host.name);
            }
        }
        _ => {}
    }
}

/// Describes the process that started or ended.
fn describe_process(event: &Event, activity: Activity, document: &mut Document) {
    if let (Activity::Fork, Some(child)) = (activity, event.number(Field::Child)) {
        return document.put(&["process.pid"], ValueRef::Number(child));
    }
    activity::process_id(event).inspect(|id| document.text("process.uid", id));
    let Some(process) = event.process_after() else { return };
    i32::try_from(process.pid).inspect(|&pid| document.number("process.pid", pid)).ok();
    document.text("process.user.uid", process.euid.to_string());
    if activity == Activity::Exit {
        return document.text("process.name", &process.comm);
    }
    describe_file("process.file", event, Side::First, document);
    event.path().inspect(|path| document.text("process.name", last_part(path)));
    event
        .argv
        .as_ref()
        .inspect(|argv| document.text("process.cmd_line", texts::command_line(argv)));
    if let Some(ValueRef::Pairs(pairs)) = event.get(Field::Env).filter(|_| is_exec(event)) {
        document.list("process.environment_variables", pairs, |pair, out| {
            let (name, value) = split_pair(pair);
            object(&[("name", name), ("value", value)], out);
        });
    }
}

fn describe_file(at: &str, event: &Event, side: Side, document: &mut Document) {
    let Some(file) = activity::file(event, side) else { return };
    let type_id = match file.mode >> 12 & 0xf {
        0o10 => 1,
        0o04 => 2,
        0o02 => 3,
        0o06 => 4,
        0o14 => 5,
        0o01 => 6,
        0o12 => 7,
        _ => 0,
    };
    document.put(&[at, ".path"], ValueRef::Text(&file.path));
    document.put(&[at, ".name"], ValueRef::Text(last_part(&file.path)));
    document.put(&[at, ".type_id"], ValueRef::Number(type_id));
    if let Some(digest) = event.get(Field::Sha256).filter(|_| side == Side::First) {
        document.put(&[at, ".hashes[].algorithm_id"], ValueRef::Number(3));
        document.put(&[at, ".hashes[].value"], digest);
    }
}

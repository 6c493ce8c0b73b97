//! The audit messages of PAM, sshd, sudo and the account tools.

use std::collections::HashMap;

use crate::{Bytes, Event, Field, Kind, Name, Process, Value};

/// The kernel's `AUDIT_USER_AUTH`, which is the type of the first of `NAMES`.
const FIRST_TYPE: u16 = 1100;
#[rustfmt::skip]
static NAMES: [Name; 39] = {
    use crate::Name::*;
    [
        Authenticate, AccountCheck, AccountChange, CredentialsAcquire, CredentialsDispose,
        SessionStart, SessionEnd, AccessDenied, PasswordChange, AccountError, CredentialsRefresh,
        SystemConfig, Login, Logout, UserAdd, UserDelete, GroupAdd, GroupDelete, AccessCheck,
        GroupChange, Test, Application, SelinuxError, Command, TtyInput, UserChange,
        GroupAuthenticate, SystemBoot, SystemShutdown, Runlevel, ServiceStart, ServiceStop,
        GroupManage, GroupPasswordChange, PolicyChange, AccountLock, AccountUnlock, Device,
        SoftwareUpdate,
    ]
};

pub(crate) fn fill(event: &mut Event, message_type: u16, text: &[u8]) {
    let name = NAMES.get(usize::from(message_type.wrapping_sub(FIRST_TYPE)));
    (event.kind, event.name) = (Kind::Auth, name.cloned().unwrap_or(Name::Other));
    event.message = Some(text.into());
    event.push(Field::AuditType, Value::Number(message_type.into()));

    let word = |name| value(text, name).map(|word| unquoted(word).unwrap_or(word).to_vec());
    let string = |name| value(text, name).map(decoded);
    let account_id = word("id").and_then(|id| str::from_utf8(&id).ok()?.parse().ok());
    let succeeded = word("res").map(|result| matches!(&result[..], b"success" | b"1"));
    for (name, value) in [
        (Field::Operation, operation(text)),
        (Field::Account, string("acct")),
        (Field::Address, word("addr").or_else(|| word("hostname"))),
        (Field::Terminal, word("terminal")),
        (Field::Command, string("cmd")),
        (Field::Service, word("unit")),
        (Field::Result, succeeded.map(|ok| if ok { "success" } else { "failure" }.into())),
    ] {
        if let Some(value) = value {
            event.push(name, Value::text(value));
        }
    }
    if let Some(id) = account_id {
        event.push(Field::AccountId, Value::Number(id));
    }
}

/// The `op` field. The account tools put spaces in it, so it runs up to the next field.
fn operation(text: &[u8]) -> Option<Vec<u8>> {
    let first = value(text, "op")?;
    let words = text
        .split(|&byte| byte == b' ')
        .skip_while(|word| word.strip_prefix(b"op=") != Some(first));
    let more = words.skip(1).take_while(|word| !word.contains(&b'='));
    let whole = Vec::from_iter([first].into_iter().chain(more)).join(&b' ');
    Some(unquoted(&whole).unwrap_or(&whole).to_vec())
}

/// Each account tool that reports an account by its id alone, and its options that take a value.
#[rustfmt::skip]
const TOOLS: [(&str, &str); 7] = [
    ("useradd", "bcdefgGkKpPRsuZ"), ("usermod", "cdefgGlpPRsuvVwWZ"), ("userdel", "PR"),
    ("groupadd", "gKpPRU"), ("groupmod", "gnpPRU"), ("groupdel", "PR"), ("chage", "dEImMPRW"),
];
#[rustfmt::skip]
const LONG_OPTIONS_WITH_VALUE: [&str; 28] = [
    "base-dir", "comment", "home-dir", "home", "expiredate", "inactive", "gid", "groups", "skel",
    "key", "password", "prefix", "root", "shell", "uid", "selinux-user", "selinux-range", "login",
    "add-subuids", "del-subuids", "add-subgids", "del-subgids", "new-name", "users", "lastday",
    "mindays", "maxdays", "warndays",
];
const MAX_RUNNING_TOOLS: usize = 4096;

/// The account that each recent run of an account tool was given, by process.
#[derive(Default)]
pub(crate) struct AccountTools(HashMap<(u32, u64), (&'static str, Bytes)>);

/// The one argument that is neither an option nor an option's value.
fn operand<'a>(arguments: &'a [Bytes], with_value: &str) -> Option<&'a Bytes> {
    let (mut arguments, mut operands) = (arguments.iter(), Vec::new());
    while let Some(argument) = arguments.next() {
        let takes_next = match &**argument {
            b"--" => {
                operands.extend(&mut arguments);
                false
            }
            [b'-', b'-', name @ ..] => {
                LONG_OPTIONS_WITH_VALUE.iter().any(|it| it.as_bytes() == name)
            }
            [b'-', letters @ ..] => {
                let first =
                    letters.iter().position(|letter| with_value.as_bytes().contains(letter));
                first.is_some_and(|index| index + 1 == letters.len())
            }
            _ => {
                operands.push(argument);
                false
            }
        };
        if takes_next {
            arguments.next();
        }
    }
    operands.pop().filter(|name| operands.is_empty() && name.len() <= 256)
}

fn last_step(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

impl AccountTools {
    pub fn note_exec(&mut self, process: &Process, argv: &[Bytes]) {
        let key = (process.pid, process.started);
        self.0.remove(&key);
        if let [program, arguments @ ..] = argv
            && let Some(&(tool, with_value)) =
                TOOLS.iter().find(|(tool, _)| tool.as_bytes() == last_step(program))
            && let Some(name) = operand(arguments, with_value)
        {
            if self.0.len() >= MAX_RUNNING_TOOLS {
                self.0.clear();
            }
            self.0.insert(key, (tool, name.clone()));
        }
    }

    /// Adds the account's name, which libaudit leaves out where it has the id. It comes from the
    /// sender's description or from the tool's command line, since a new account is in no file yet.
    pub fn name_account(&self, event: &mut Event) {
        let id = event.number(Field::AccountId).filter(|_| event.field(Field::Account).is_none());
        let Some((id, process)) = id.zip(event.process.as_deref()) else { return };
        let is_running = |tool: &str| process.exe_path().map(last_step) == Some(tool.as_bytes());
        let given =
            self.0.get(&(process.pid, process.started)).filter(|(tool, _)| is_running(tool));
        let is_login = matches!(event.name, Name::Login | Name::Logout);
        let logged_in = process
            .login_user
            .as_ref()
            .filter(|_| is_login && process.auid.map(u64::from) == Some(id));
        if let Some(name) = given.map(|(_, name)| name).or(logged_in).cloned() {
            event.push(Field::Account, Value::Text(name));
        }
    }
}

/// A field's value. The last one counts, since libaudit puts its own fields after any text that a
/// user could have chosen.
fn value<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    text.rsplit(|&byte| byte.is_ascii_whitespace() || byte == 0)
        .find_map(|word| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        .filter(|value| !matches!(*value, b"" | b"?" | b"\"?\""))
}

fn unquoted(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

/// Decodes a string, which libaudit either quotes or writes in hexadecimal.
fn decoded(word: &[u8]) -> Vec<u8> {
    let byte = |pair: &[u8]| match pair.len() {
        2 => u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok(),
        _ => None,
    };
    let from_hex = || word.chunks(2).map(byte).collect();
    unquoted(word).map(<[u8]>::to_vec).or_else(from_hex).unwrap_or_else(|| word.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(message_type: u16, text: &str) -> Event {
        let mut event = Event::new(Default::default(), Kind::System);
        fill(&mut event, message_type, text.as_bytes());
        event
    }

    #[test]
    fn a_failed_attempt_has_its_account_address_and_result() {
        let text = "op=PAM:authentication grantors=? acct=\"eve\" exe=\"/usr/sbin/sshd\" \
                    hostname=gate addr=192.0.2.7 terminal=ssh res=failed\0";
        let event = parsed(1100, text);
        assert_eq!(event.name, Name::Authenticate);
        let fields =
            [Field::Account, Field::Address, Field::Result].map(|name| event.text(name).unwrap());
        assert_eq!(fields, ["eve", "192.0.2.7", "failure"].map(str::as_bytes));
    }

    #[test]
    fn an_operation_runs_up_to_the_next_field() {
        let event = parsed(1114, "op=adding home directory id=7 exe=\"/a b\" res=success");
        assert_eq!(event.text(Field::Operation), Some(&b"adding home directory"[..]));
    }

    #[test]
    fn a_tools_account_is_its_only_operand() {
        for (line, account) in [
            ("-o -u 0 -mG sudo eve", Some("eve")),
            ("eve -s/bin/sh --comment bob --uid=0 --system", Some("eve")),
            ("-- -eve", Some("-eve")),
            ("--comm bob eve", None),
        ] {
            let arguments = Vec::from_iter(line.split(' ').map(|word| word.as_bytes().into()));
            assert_eq!(
                operand(&arguments, TOOLS[0].1).map(|name| &**name),
                account.map(str::as_bytes)
            );
        }
    }

    #[test]
    fn an_account_name_cannot_pose_as_the_result() {
        let event = parsed(1112, "op=login acct=78207265733D31 hostname=? addr=? res=failed");
        assert_eq!(event.name, Name::Login);
        assert_eq!(event.text(Field::Account), Some(&b"x res=1"[..]));
        assert_eq!(event.text(Field::Result), Some(&b"failure"[..]));
        assert_eq!(event.text(Field::Address), None);
    }
}

//! The audit messages of PAM, sshd, sudo and the account tools.

use crate::{Event, Field, Kind, Name, Value};

/// The kernel's numbers, from `AUDIT_USER_AUTH`.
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
        (Field::Operation, word("op")),
        (Field::Account, string("acct")),
        (Field::Address, word("addr").or_else(|| word("hostname"))),
        (Field::Terminal, word("terminal")),
        (Field::Command, string("cmd")),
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

/// The last one counts: libaudit puts its own fields after any that a user could have chosen.
fn value<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    text.rsplit(|&byte| byte.is_ascii_whitespace() || byte == 0)
        .find_map(|word| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        .filter(|value| !matches!(*value, b"" | b"?" | b"\"?\""))
}

fn unquoted(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

/// libaudit quotes a string, or else writes it in hexadecimal.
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
    fn an_account_name_cannot_pose_as_the_result() {
        let event = parsed(1112, "op=login acct=78207265733D31 hostname=? addr=? res=failed");
        assert_eq!(event.name, Name::Login);
        assert_eq!(event.text(Field::Account), Some(&b"x res=1"[..]));
        assert_eq!(event.text(Field::Result), Some(&b"failure"[..]));
        assert_eq!(event.text(Field::Address), None);
    }
}

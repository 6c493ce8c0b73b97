//! The audit messages of PAM, sshd, sudo and the account tools.

use crate::{Event, Kind, Value};

/// The kernel's numbers, from `AUDIT_USER_AUTH`.
const FIRST_TYPE: u16 = 1100;
#[rustfmt::skip]
const NAMES: [&str; 39] = [
    "authenticate", "account_check", "account_change", "credentials_acquire",
    "credentials_dispose", "session_start", "session_end", "access_denied", "password_change",
    "account_error", "credentials_refresh", "system_config", "login", "logout", "user_add",
    "user_delete", "group_add", "group_delete", "access_check", "group_change", "test",
    "application", "selinux_error", "command", "tty_input", "user_change", "group_authenticate",
    "system_boot", "system_shutdown", "runlevel", "service_start", "service_stop", "group_manage",
    "group_password_change", "policy_change", "account_lock", "account_unlock", "device",
    "software_update",
];

pub(crate) fn fill(event: &mut Event, message_type: u16, text: &[u8]) {
    let name = NAMES.get(usize::from(message_type.wrapping_sub(FIRST_TYPE)));
    (event.kind, event.name) = (Kind::Auth, name.copied().unwrap_or("other").into());
    event.message = Some(text.into());
    event.push("audit_type", Value::Number(message_type.into()));

    let word = |name| value(text, name).map(|word| unquoted(word).unwrap_or(word).to_vec());
    let string = |name| value(text, name).map(decoded);
    let account_id = word("id").and_then(|id| str::from_utf8(&id).ok()?.parse().ok());
    let succeeded = word("res").map(|result| matches!(&result[..], b"success" | b"1"));
    for (name, value) in [
        ("operation", word("op")),
        ("account", string("acct")),
        ("address", word("addr").or_else(|| word("hostname"))),
        ("terminal", word("terminal")),
        ("command", string("cmd")),
        ("result", succeeded.map(|ok| if ok { "success" } else { "failure" }.into())),
    ] {
        if let Some(value) = value {
            event.push(name, Value::text(value));
        }
    }
    if let Some(id) = account_id {
        event.push("account_id", Value::Number(id));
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
        assert_eq!(event.name, "authenticate");
        let fields = ["account", "address", "result"].map(|name| event.text(name).unwrap());
        assert_eq!(fields, ["eve", "192.0.2.7", "failure"].map(str::as_bytes));
    }

    #[test]
    fn an_account_name_cannot_pose_as_the_result() {
        let event = parsed(1112, "op=login acct=78207265733D31 hostname=? addr=? res=failed");
        assert_eq!(event.name, "login");
        assert_eq!(event.text("account"), Some(&b"x res=1"[..]));
        assert_eq!(event.text("result"), Some(&b"failure"[..]));
        assert_eq!(event.text("address"), None);
    }
}

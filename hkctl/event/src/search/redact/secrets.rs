//! The common ways of giving a password or a token.
//!
//! A pattern's groups are the secret. If none took part, the secret is the value that follows the
//! match. A space in a pattern stands for the gap between two words or arguments.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexSet};

use super::words::Line;

/// Parts that several patterns share. Each may use those after it.
const PARTS: &[(&str, &str)] = &[
    (
        "<name>",
        r"(?:pass(?:word|phrase|code)|secret|token|(?:api|access|secret|private|account|auth|license|master|encryption)[_-]?key(?:_base)?)",
    ),
    // Commands that read `account:password` from their input, and those that read a password.
    ("<reads accounts>", r"\b(?:chg?passwd|newusers)\b"),
    (
        "<reads password>",
        r#"(?:\b(?:(?:smb|ht|vnc|k)passwd|cryptsetup|kinit|sudo(?: -\w+)* (?:-[a-z]*S[a-z]*|--stdin)|password-stdin|passphrase-fd|with-token)|(?:bin/|[\s\x00"']|^)(?:passwd|su))\b"#,
    ),
    ("<echo>", r"\b(?:echo|printf)(?:\x00|[\x20\t]+)(?:-[neE]+[\x00\x20]+)*"),
    ("<words>", r#"(?:<quoted>|\\.|[^|;&)"'\n])*(?:<quoted>|[^|;&)"'\s])"#),
    ("<quoted>", r#""(?:[^"\\\x00]|\\.)*"|'(?:[^'\\\x00]|\\.|'')*'"#),
    ("<user:>", r#"["']?[^\s\x00:]*:"#),
    (" ", r#"["']?(?:\x00|[\x20\t]+(?:\\\n\s*)?)"#),
];

const FORMS: &[&str] = &[
    // Assignments, members of JSON or YAML, headers and long options.
    r#"(?i)(?:<name>|pass(?:wd)?|[_;?&.-]pwd?|(?:cli|[_?&])_?auth|[?&](?:key|sig)|-signature)\d?["']?(?:=|[\x20\t]+=>?[\x20\t]*)"#,
    r#"(?i)(?:<name>["']?|(?:pass|passwd|pwd)["'])[\x20\t]?:[\x20\t]*(<quoted>)?"#,
    r#"(?i)(?:^|[\s\x00"'])--?[\w-]*(?:<name>|pass(?:wd|in|out)?|pwd) "#,
    r#"(?i)(?:authorization["']?:\s*["']?(?:basic|token|apikey|negotiate|ntlm|splunk)|\bbearer)[\s\x00]+([\w.~+/=-]+)"#,
    r#"(?i)authorization:\s*([\w.~+/=-]{12,})|\bcookie:\s*([^\s=]+=[^\r\n\x00"']+)"#,
    // Credentials in URLs.
    r#"://[^\s\x00/:\[]*:(?:([^\s\x00/]+)|(\d*[^\d\s\x00/"'][^\s\x00"']*))@"#,
    r"\bhttps?://([\w-]{20,})@|\w:([^\s\x00:]+)@(?:tcp|unix)\(",
    r"\bhooks\.slack\.com/services/([\w/]+)",
    // Statements and subcommands.
    r"(?i)(?:\bidentified (?:with \w+ )?(?:by|as) |\bpassword(?:\s*\(|\x20+))(<quoted>)",
    r"\b(?:requirepass|masterauth|aws_secret_access_key|aws_session_token|_authToken|vault login) ",
    r"\b(?:rabbitmqctl (?:add_user|change_password|authenticate_user)|wpa_passphrase) (?:<quoted>|[^\s\x00]+) ",
    r"\bsshpass(?: -[^p\s\x00]\w*)* -p(?: )?",
    r"\b(?:sqlplus|rman|expdp|impdp)(?: -\w+)* \w+/",
    r"\bhtpasswd(?: -\w+(?: \d+)?)* -\w*b\w*(?: -\w+| \d+)*(?: [^\s\x00;|&<>]+){2} ",
    r"\bhtpasswd(?: -\w+(?: \d+)?)* -\w*n\w*(?: -\w+| \d+)* [^\s\x00;|&<>]+ ",
    // A password on a program's input. Where the line starts with an account, that stays.
    r#"<echo>(?:"[\w.-]+:((?:[^"\\]|\\.)*)"|'[\w.-]+:([^']*)'|[\w.-]+:(<words>)|(<words>))[\s;)}]*\|[^|;&\n]*?<reads accounts>"#,
    r"<echo>(<words>)[\s;)}]*\|(?:[^|;&\n]*?<reads password>|(?:passwd|su)\b)",
    r"(?:<reads accounts>|<reads password>)[^|;&\n<]*<<<\s*",
    r#"(?:(?:<reads accounts>|<reads password>)[^|;&\n<]*<<-?\s*["']?\w+["']?|<<-?\s*["']?\w+["']?\s*\|[^|;&\n]*?(?:<reads accounts>|<reads password>))[^\n]*\n([^\x00]*?)(?:\n\s*[A-Z_]+(?:[\n\x00]|$)|\x00|$)"#,
    // Secrets that are known by their format.
    r"\b(A[KS]IA[0-9A-Z]{16}|gh[oprsu]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,})",
    r"\b(AIza[\w-]{35}|[sr]k_live_\w{16,}|sk-[\w-]{32,}|hv[sb]\.[\w-]{24,}|npm_[[:alnum:]]{36})",
    r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    r"\$(?:[156y]|2[aby]|apr1|argon2id?)\$([\w./$=,+]{16,})",
    r"-----BEGIN [A-Z\x20]*PRIVATE KEY(?: BLOCK)?-----(?s:(.+?))(?:-----END|$)",
];

/// The length of the shortest secret that is known by its format.
const SHORTEST_TOKEN: usize = 15;

/// Programs, and the options of theirs that take a secret.
const OPTIONS: &[(&str, &str)] = &[
    (r"(?:mysql|mariadb)[\w-]*|7z[arz]?|rar|unrar", "-h?p"),
    ("mysqladmin|nmcli", r"(?:password|[\w.-]+\.psk) "),
    (r"(?:redis|valkey|keydb)-(?:cli|benchmark)", "(?:-a|(?i:auth)(?: default)?) "),
    (
        r"mongo\w*|cqlsh|useradd|usermod|groupadd|groupmod|(?:docker|podman|buildah|skopeo|oc|az|registry) login",
        "-p(?: )?",
    ),
    ("zip|unzip|zipcloak|sqlcmd|bcp|ipmitool|mosquitto_[ps]ub", "-P(?: )?"),
    (r"ldap\w+", "-[xZ]*w(?: )?"),
    ("ldappasswd|slappasswd", "-[as] "),
    ("ssh-keygen", "-[NP] "),
    ("openssl", "-[kK] "),
    ("openssl passwd", r"(?:-salt \S+ |-[\w]+ )+"),
    (r"snmp\w+", "-[cAX](?: )?"),
    (
        "curl|lftp|https?|etcdctl",
        r"(?:-[A-Za-z]*[uUa](?: )?|--(?:proxy-user|user|auth)(?:=| ))<user:>",
    ),
    ("lftp", r"-u [^\s\x00,]+,"),
    ("smbclient|rpcclient|smbget|net", r"(?:-U(?: )?|--user=)[^\s\x00%]+%"),
    (r"x?freerdp\d?", "/p:"),
];

/// Finds in one pass which patterns match. Most never do, and are never compiled by themselves.
struct Patterns {
    /// The patterns of `FORMS`, and then those of the programs in `OPTIONS`.
    set: RegexSet,
    each: Vec<OnceLock<Regex>>,
    options: Vec<OnceLock<Regex>>,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let programs = OPTIONS.iter().map(|(names, _)| format!(r"\b(?:{names}) "));
    let all = FORMS.iter().map(|&form| form.into()).chain(programs);
    let set = RegexSet::new(all.map(|pattern| expanded(&pattern))).expect("built-in patterns");
    let (each, options) = (vec![OnceLock::new(); set.len()], vec![OnceLock::new(); OPTIONS.len()]);
    Patterns { set, each, options }
});

/// Expands a pattern's parts. Unicode is off, so that a byte that is not UTF-8 does not end a
/// secret.
fn expanded(pattern: &str) -> String {
    PARTS.iter().fold(format!("(?-u){pattern}"), |text, (name, part)| text.replace(name, part))
}

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a built-in pattern")
}

pub fn find(line: &Line<'_>, spans: &mut Vec<Range<usize>>) {
    // Most strings are short names. A match needs punctuation or a space, or else a long token.
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    if line.text.len() < SHORTEST_TOKEN && line.text.iter().all(is_plain) {
        return;
    }
    let Patterns { set, each, options } = &*PATTERNS;
    if !set.is_match(line.text) {
        return;
    }
    for index in set.matches(line.text) {
        let pattern = each[index].get_or_init(|| compiled(&set.patterns()[index]));
        let Some(program) = index.checked_sub(FORMS.len()) else {
            find_values(pattern, line, 0..line.text.len(), spans);
            continue;
        };
        let option = options[program].get_or_init(|| {
            compiled(&expanded(&format!(r#"[\s\x00]["']?(?:{})"#, OPTIONS[program].1)))
        });
        let mut done = 0;
        while let Some(name) = pattern.find_at(line.text, done) {
            done = line.command_end(name.start()).max(name.end());
            find_values(option, line, name.end() - 1..done, spans);
        }
    }
}

fn find_values(
    pattern: &Regex,
    line: &Line<'_>,
    within: Range<usize>,
    spans: &mut Vec<Range<usize>>,
) {
    let (text, mut done) = (&line.text[..within.end], within.start);
    while let Some(found) = pattern.captures_at(text, done) {
        done = found.get_match().end();
        let before = spans.len();
        spans.extend(found.iter().skip(1).flatten().map(|group| group.range()));
        if spans.len() > before {
            continue;
        }
        let value = line.value(done);
        // After `--password` with no value, which asks for one, comes the next option.
        let follows_gap = matches!(text[done - 1], 0 | b' ');
        let word = line.text[value.clone()].split(|&byte| byte == b' ').next();
        if !(follows_gap && matches!(word, Some([b'-', _] | [b'-', b'-', ..]))) {
            done = value.end.min(text.len());
            spans.push(value);
        }
    }
}

//! One line of an `audit.rules` file.

use crate::audit::rule::{Operand, Operator, Rule, Test};
use crate::audit::{KEY_SEPARATOR, UNSET};
use crate::{Abi, names};

pub(crate) enum Line {
    Nothing,
    DeleteAll,
    Append(Rule),
    Prepend(Rule),
}

/// Options that tune auditd or the kernel's queue.
const CONTROLS: [&str; 9] = [
    "-b",
    "-c",
    "-e",
    "-f",
    "-i",
    "-r",
    "--backlog_wait_time",
    "--loginuid-immutable",
    "--reset-lost",
];

/// Longer operators come before their prefixes.
const OPERATORS: [(&str, Operator); 8] = [
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("&=", Operator::AllBits),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("&", Operator::AnyBit),
];

/// Parses a line, or says why it cannot be used. `left_out` gets the reasons for unused parts.
pub(crate) fn line(text: &str, left_out: &mut Vec<String>) -> Result<Line, String> {
    let words: Vec<_> = text.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    match words[..] {
        [] => return Ok(Line::Nothing),
        ["-D"] => return Ok(Line::DeleteAll),
        [option, ..] if CONTROLS.contains(&option) => {
            return Err(format!("`{option}` sets up auditd itself and selects nothing"));
        }
        _ => {}
    }
    let mut draft = Draft::default();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let (option, attached) = word.split_at_checked(2).unwrap_or((word, ""));
        let value = Some(attached).filter(|value| !value.is_empty()).or_else(|| words.next());
        match value {
            Some(value) if option.starts_with('-') => draft.option(option, value)?,
            None if option.starts_with('-') => return Err(format!("`{word}` lacks its value")),
            _ => return Err(format!("`{word}` is not an option")),
        }
    }
    draft.finish(left_out)
}

#[derive(Default)]
struct Draft<'a> {
    rule: Rule,
    listed: bool,
    prepend: bool,
    watch: bool,
    abi: Abi,
    calls: Vec<&'a str>,
}

impl<'a> Draft<'a> {
    fn option(&mut self, option: &str, value: &'a str) -> Result<(), String> {
        match option {
            "-a" | "-A" => {
                self.rule.never = match value {
                    "always,exit" | "exit,always" => false,
                    "never,exit" | "exit,never" => true,
                    _ => return Err(format!("`{value}`: only the `exit` list applies to records")),
                };
                (self.listed, self.prepend) = (true, option == "-A");
            }
            "-w" => {
                self.rule.tests.push(Test::Below(absolute(value)?));
                (self.listed, self.watch) = (true, true);
            }
            "-p" => self.permission(value)?,
            "-k" => self.key(value)?,
            "-S" => self.calls.extend(value.split(',')),
            "-F" => self.field(value)?,
            "-C" => {
                let (left, operator, right) = comparison(value)?;
                let field = |name| Operand::of_id(name).ok_or_else(|| not_recorded(name));
                self.rule.tests.push(Test::Compare(field(left)?, operator, field(right)?));
            }
            _ => return Err(format!("the option `{option}` is not supported")),
        }
        Ok(())
    }

    fn field(&mut self, text: &str) -> Result<(), String> {
        let (name, operator, value) = comparison(text)?;
        let equal = operator == Operator::Equal;
        let is_equality = equal || operator == Operator::NotEqual;
        let compare = |left| Ok::<_, String>(Test::Compare(left, operator, number(value)?));
        let test = match name {
            "key" if equal => return self.key(value),
            "perm" if equal => return self.permission(value),
            "path" if equal => Test::Path(absolute(value)?),
            "dir" if equal => Test::Below(absolute(value)?),
            "exe" if is_equality => Test::Exe { equal, path: absolute(value)? },
            "arch" if is_equality => {
                self.abi = match value {
                    "b64" | "aarch64" => Abi::Arm64,
                    "b32" | "arm" => Abi::Arm32,
                    _ => return Err(format!("`{value}` is not an Arm architecture")),
                };
                Test::Compare(Operand::Architecture, operator, Operand::architecture(self.abi))
            }
            "key" | "perm" | "path" | "dir" | "exe" | "arch" => {
                return Err(format!("`{name}` does not take that operator"));
            }
            "a0" | "a1" | "a2" | "a3" => {
                compare(Operand::Argument(usize::from(name.as_bytes()[1] - b'0')))?
            }
            "exit" => compare(Operand::Exit)?,
            "success" => compare(Operand::Success)?,
            _ => compare(Operand::of_id(name).ok_or_else(|| not_recorded(name))?)?,
        };
        self.rule.tests.push(test);
        Ok(())
    }

    fn permission(&mut self, letters: &str) -> Result<(), String> {
        if letters.is_empty() || letters.contains(|letter| !"rwxa".contains(letter)) {
            return Err(format!("`{letters}` is not made of r, w, x and a"));
        }
        self.rule.tests.push(Test::Permission(letters.into()));
        Ok(())
    }

    fn key(&mut self, key: &str) -> Result<(), String> {
        if key.contains(char::from(KEY_SEPARATOR)) {
            return Err(format!("the key `{key}` holds a comma, which separates keys in a record"));
        }
        self.rule.keys.push(key.trim_matches('"').into());
        Ok(())
    }

    fn finish(mut self, left_out: &mut Vec<String>) -> Result<Line, String> {
        if !self.listed {
            return Err("it has none of `-a`, `-A` and `-w`".into());
        }
        if self.watch && !self.rule.tests.iter().any(|test| matches!(test, Test::Permission(_))) {
            self.permission("rwxa")?;
        }
        if !self.calls.is_empty() && !self.calls.contains(&"all") {
            let calls = self.calls.iter().map(|name| call(name, self.abi));
            let (known, unknown): (Vec<_>, Vec<_>) = calls.partition(Result::is_ok);
            let unknown = unknown.into_iter().filter_map(Result::err);
            if known.is_empty() {
                return Err(unknown.collect::<Vec<_>>().join("; "));
            }
            left_out
                .extend(unknown.map(|cause| format!("{cause}; the line's other calls are used")));
            self.rule.calls = Some(known.into_iter().flatten().collect());
        }
        Ok(if self.prepend { Line::Prepend(self.rule) } else { Line::Append(self.rule) })
    }
}

/// Looks up a call by number or by name. A name of either ABI is accepted, since rules written for
/// x86-64 name `open` beside `openat`.
fn call(name: &str, abi: Abi) -> Result<&'static str, String> {
    match name.parse() {
        Ok(number) => hk_record::syscalls::by_number(abi, number).map(|call| call.name),
        Err(_) => hk_record::syscalls::names().find(|&known| known == name),
    }
    .ok_or_else(|| format!("Arm has no system call `{name}`"))
}

fn comparison(text: &str) -> Result<(&str, Operator, &str), String> {
    let (name, rest) = text.split_at(text.find(['=', '!', '<', '>', '&']).unwrap_or(text.len()));
    OPERATORS
        .iter()
        .find_map(|&(sign, operator)| Some((name, operator, rest.strip_prefix(sign)?)))
        .ok_or_else(|| format!("`{text}` has no operator"))
}

fn number(text: &str) -> Result<Operand, String> {
    let (negative, digits) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let value = match digits {
        "unset" => Some(UNSET),
        "root" => Some(0),
        _ if digits.starts_with("0x") => u32::from_str_radix(&digits[2..], 16).ok(),
        _ if digits.starts_with('0') => u32::from_str_radix(digits, 8).ok(),
        _ => digits.parse().ok().or_else(|| names::errno_number(digits).map(u32::from)),
    };
    let value = value.ok_or_else(|| {
        format!("`{text}` is not a number; the host's names for users and groups are unknown here")
    })?;
    Ok(Operand::Constant(if negative { value.wrapping_neg() } else { value }))
}

fn absolute(path: &str) -> Result<Vec<u8>, String> {
    match path.starts_with('/') {
        true => Ok(path.trim_end_matches('/').into()),
        false => Err(format!("`{path}` is not an absolute path")),
    }
}

fn not_recorded(field: &str) -> String {
    format!("records have no field `{field}`")
}

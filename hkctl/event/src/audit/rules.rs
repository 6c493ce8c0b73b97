//! An `audit.rules` file, applied to events that are recorded already.

use std::collections::{BTreeSet, VecDeque};

use crate::audit::KEY_SEPARATOR;
use crate::audit::parse::{self, Line};
use crate::audit::rule::Rule;
use crate::{Abi, Event, Field, Kind, Value};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    rules: VecDeque<Rule>,
}

/// A line or a part of one that has no effect, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unused {
    /// The line's number, counted from 1.
    pub line: usize,
    pub reason: String,
}

impl Rules {
    pub fn parse(text: &str) -> (Self, Vec<Unused>) {
        let mut rules = Self::default();
        let unused = rules.add(text);
        (rules, unused)
    }

    /// Adds a further file's rules.
    pub fn add(&mut self, text: &str) -> Vec<Unused> {
        let (rules, mut unused) = (&mut self.rules, Vec::new());
        for (index, line) in text.lines().enumerate() {
            let mut reasons = Vec::new();
            match parse::line(line, &mut reasons) {
                Ok(Line::Nothing) => {}
                Ok(Line::DeleteAll) => rules.clear(),
                Ok(Line::Append(rule)) => rules.push_back(rule),
                Ok(Line::Prepend(rule)) => rules.push_front(rule),
                Err(reason) => reasons.push(reason),
            }
            unused.extend(reasons.into_iter().map(|reason| Unused { line: index + 1, reason }));
        }
        unused
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Gives the event the keys of the first rule that matches, and says whether to select it.
    ///
    /// Logins are selected without a rule, as in auditd. So is what the recorder says of itself: no
    /// rule may hide a gap or a violation.
    pub fn tag(&self, event: &mut Event) -> bool {
        if event.kind != Kind::Syscall {
            return !matches!(event.kind, Kind::App | Kind::Net);
        }
        let rule = self.rules.iter().find(|rule| rule.matches(event));
        let Some(rule) = rule.filter(|rule| !rule.never) else { return false };
        if !rule.keys.is_empty() {
            let keys: Vec<_> = rule.keys.iter().map(String::as_bytes).collect();
            event.push(Field::Key, Value::text(keys.join(&KEY_SEPARATOR)));
        }
        true
    }

    /// The calls that some rule could select; `None` if that is all of them.
    pub fn calls(&self) -> Option<BTreeSet<&'static str>> {
        let selecting = || self.rules.iter().filter(|rule| !rule.never);
        let (wanted, others): (Vec<_>, Vec<_>) = [Abi::Arm64, Abi::Arm32]
            .into_iter()
            .flat_map(hk_record::syscalls::all)
            .partition(|(_, call)| selecting().any(|rule| rule.concerns(call)));
        (!others.is_empty()).then(|| wanted.iter().map(|(_, call)| call.name).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Call, File, Process};

    const RULES: &str = "\
        ## Comments and blank lines are fine.\r\n\r\n\
        -w /dropped -k dropped\n\
        -D\n\
        -a never,exit -F exe=/usr/bin/backup\n\
        -w /etc/shadow -p wa -k identity -k secrets\n\
        -w /etc/ssh/ -k ssh\n\
        -a always,exit -F arch=b64 -S open,openat -F exit=-EACCES -F auid>=1000 \
           -F auid!=unset -F key=denied\n\
        -a always,exit -S execve -C uid!=euid -F euid=0 -k setuid\n\
        -A always,exit -S kill -F a1=9\n";

    fn call(name: &str, registers: [u64; 3], ret: i64, path: &str, process: Process) -> Event {
        let mut event = Event::new(Arc::default(), Kind::Syscall);
        let number = hk_record::syscalls::by_name(Abi::Arm64, name).unwrap().0;
        let mut call = Call { number, arg_count: 3, ret: Some(ret), ..Call::default() };
        call.registers[..3].copy_from_slice(&registers);
        event.call = Some(call);
        event.file = Some(File::named(path.as_bytes()));
        event.process = Some(process.into());
        event
    }

    /// `None` if the event is not selected.
    fn keys(mut event: Event) -> Option<String> {
        let (rules, unused) = Rules::parse(RULES);
        assert_eq!(unused, []);
        let selected = rules.tag(&mut event);
        selected.then(|| String::from_utf8_lossy(event.text(Field::Key).unwrap_or_default()).into())
    }

    #[test]
    fn a_watch_follows_the_access_mode_and_stays_inside_its_folder() {
        let open = |path, flags| keys(call("openat", [0, 0, flags], 3, path, Process::default()));
        assert_eq!(open("/etc/shadow", 1).as_deref(), Some("identity,secrets"));
        assert_eq!(open("/etc/shadow", 0), None);
        assert_eq!(open("/etc/ssh/sshd_config", 0).as_deref(), Some("ssh"));
        assert_eq!(open("/etc/sshfs", 0), None);
        assert_eq!(open("/dropped", 0), None);
    }

    #[test]
    fn the_first_matching_rule_decides() {
        let backup = Process { exe: Some(File::named(b"/usr/bin/backup")), ..Process::default() };
        assert_eq!(keys(call("openat", [0, 0, 1], 3, "/etc/shadow", backup.clone())), None);
        assert_eq!(keys(call("kill", [7, 9, 0], 0, "", backup)).as_deref(), Some(""));
    }

    #[test]
    fn fields_compare_as_the_kernel_compares_them() {
        let denied = |auid, ret| {
            keys(call("openat", [0; 3], ret, "/x", Process { auid, ..Process::default() }))
        };
        assert_eq!(denied(Some(1000), -13).as_deref(), Some("denied"));
        assert_eq!([denied(Some(999), -13), denied(None, -13)], [None, None]);
        assert_eq!(denied(Some(1000), -2), None);
        let exec =
            |uid| keys(call("execve", [0; 3], 0, "/x", Process { uid, ..Process::default() }));
        assert_eq!((exec(1000).as_deref(), exec(0)), (Some("setuid"), None));
    }

    #[test]
    fn a_rule_sees_the_ids_at_a_calls_exit() {
        let user = Process { uid: 1000, euid: 1000, ..Process::default() };
        let mut exec = call("execve", [0; 3], 0, "/usr/bin/su", user.clone());
        assert_eq!(keys(exec.clone()), None);
        exec.call.as_mut().unwrap().after = Some(Process { euid: 0, ..user }.into());
        assert_eq!(keys(exec).as_deref(), Some("setuid"));
    }

    #[test]
    fn a_line_keeps_its_known_calls_and_can_test_a_files_owner() {
        let (rules, unused) = Rules::parse("-a always,exit -S iopl,openat -C uid!=obj_uid");
        assert!(matches!(&unused[..], [Unused { reason, .. }] if reason.contains("`iopl`")));
        let selects = |uid| {
            let mut open = call("openat", [0; 3], 3, "", Process::default());
            open.file = Some(File { inode: 5, uid, ..File::default() }.into());
            rules.tag(&mut open)
        };
        assert_eq!([0, 1000].map(selects), [false, true]);
    }

    #[test]
    fn no_rule_hides_a_gap() {
        let (rules, _) = Rules::parse("-a never,exit -S all");
        assert!(rules.tag(&mut Event::new(Arc::default(), Kind::Gap)));
    }

    #[test]
    fn each_unusable_line_is_named_with_its_cause() {
        for (line, cause) in [
            ("-b 8192", "sets up auditd"),
            ("-a always,exclude -F msgtype=CWD", "`exit` list"),
            ("-a always,exit -S iopl", "no system call `iopl`"),
            ("-a always,exit -F subj_type=crond_t", "no field `subj_type`"),
            ("-a always,exit -F uid=chrony", "`chrony` is not a number"),
            ("-w etc", "not an absolute path"),
            ("-w /etc -p q", "r, w, x and a"),
            ("-w /etc -k", "lacks its value"),
            ("-S open", "none of"),
            ("ä€ x", "not an option"),
        ] {
            let (_, unused) = Rules::parse(&format!("-w /a\n{line}\n"));
            assert!(matches!(&unused[..], [Unused { line: 2, reason }] if reason.contains(cause)));
        }
    }

    #[test]
    fn narrowing_keeps_the_calls_that_a_rule_could_select() {
        let calls = |text| Rules::parse(text).0.calls();
        let watched = calls("-w /bin/su -p x\n-a always,exit -S kill\n-a never,exit -S read");
        assert_eq!(watched, Some(["execve", "execveat", "kill"].into()));
        assert_eq!(calls("-a always,exit -F uid=0"), None);
    }
}

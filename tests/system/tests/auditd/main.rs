//! auditd and Hitchhiker record the same work, and their records are compared call by call.

mod audit;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use audit::{Event, Line};
use hk_record::syscalls::{Abi, Arg, Syscall};
use hk_system_tests::machine::debian::Apt;
use hk_system_tests::{Host, Record, must, scratch};

const LOGIN: i64 = 4321;
const EINTR: i64 = -4;
const AT_FDCWD: i32 = -100;

/// A call that both have recorded.
struct Pair {
    theirs: Event<'static>,
    ours: &'static Record,
    /// The same thread's next call.
    next: Option<&'static Record>,
    call: &'static Syscall,
}

struct Recordings {
    pairs: Vec<Pair>,
    only_theirs: Vec<Event<'static>>,
    only_ours: Vec<&'static Record>,
    network: Vec<&'static Record>,
    /// Each parent that the log gives a process.
    parents: HashMap<i64, BTreeSet<i64>>,
    /// By inode, the files of the root disk that have had one and the same name all along.
    fixed_names: HashMap<i64, &'static str>,
}

/// The process, the call, the arguments that auditd shows, and the result.
type Key = (i64, &'static str, Vec<u64>, Option<i64>);

fn their_key(event: &Event<'_>) -> (Key, &'static Syscall) {
    let line = event.call();
    let call = hk_record::syscalls::by_number(Abi::Arm64, line.number("syscall").unwrap() as u32);
    let call = call.expect(line.0);
    let argument = |name| u64::from_str_radix(line.field(name).unwrap(), 16).unwrap();
    let arguments = ["a0", "a1", "a2", "a3"].into_iter().take(call.args.len()).map(argument);
    ((line.number("pid").unwrap(), call.name, arguments.collect(), line.number("exit")), call)
}

fn our_key(record: &'static Record) -> Key {
    let arguments = record["args"].as_array().unwrap().iter().take(4);
    let arguments = arguments.map(|value| value.as_u64().unwrap()).collect();
    // auditd reports the kernel's restart codes as an interruption.
    let restarts = record.text("errno").starts_with("ERESTART");
    let ret = if restarts { Some(EINTR) } else { record["ret"].as_i64() };
    (record.number("pid"), record.text("syscall"), arguments, ret)
}

/// Returns the folder with what both have recorded.
fn record_the_work() -> PathBuf {
    let packages = scratch("packages");
    must(must(Apt::open()).download(&["netbase", "hello"], &packages));
    let files = must(fs::read_dir(&packages)).map(|entry| must(entry).path());
    let host = Host::new("auditd").packages("auditd dpkg libc-bin stress-ng");
    let host = host.with(|machine| machine.copies.extend(files));
    let live = host.boot();
    live.sh(include_str!("work.sh"));
    for name in ["audit", "before", "after"] {
        host.write(name, live.sh(&format!("cat /tmp/seen/{name}")));
    }
    live.power_off();
    let mut lines = String::new();
    host.log_command(&["--kind", "syscall,net", "--login-user", &LOGIN.to_string()])
        .for_each_line(|line| lines.extend([line, "\n"]));
    host.write("records", lines);
    host.state.clone()
}

static BOOT: LazyLock<Recordings> = LazyLock::new(|| {
    // This compares an earlier run's files again, with no guest.
    let folder = env::var_os("HK_AUDITD_RUN").map_or_else(record_the_work, PathBuf::from);
    let read = |name| &*must(fs::read_to_string(folder.join(name))).leak();
    let records = Vec::from_iter(read("records").lines().map(Record::parse)).leak();
    let (network, records): (_, Vec<_>) = records.iter().partition(|it| it["kind"] == "net");

    let (mut waiting, mut nexts) = (HashMap::<Key, VecDeque<_>>::new(), HashMap::new());
    let mut parents = HashMap::<_, BTreeSet<_>>::new();
    for record in records.into_iter().rev() {
        parents.entry(record.number("pid")).or_default().insert(record.number("ppid"));
        let next = nexts.insert(record.number("tid"), record);
        waiting.entry(our_key(record)).or_default().push_front((record, next));
    }
    let (mut pairs, mut only_theirs) = (Vec::new(), Vec::new());
    for theirs in audit::events(read("audit"), LOGIN) {
        let (key, call) = their_key(&theirs);
        match waiting.get_mut(&key).and_then(VecDeque::pop_front) {
            Some((ours, next)) => pairs.push(Pair { theirs, ours, next, call }),
            None => only_theirs.push(theirs),
        }
    }
    let only_ours = waiting.into_values().flatten().map(|(record, _)| record).collect();
    let [before, after] = ["before", "after"].map(|name| BTreeSet::from_iter(read(name).lines()));
    let fixed = before.intersection(&after).filter_map(|line| line.split_once(' '));
    let fixed_names = fixed.map(|(inode, path)| (must(inode.parse()), path)).collect();
    Recordings { pairs, only_theirs, only_ours, network, parents, fixed_names }
});

/// Fails with a count and an example for each sort of difference.
#[track_caller]
fn assert_none(differences: impl IntoIterator<Item = (String, String)>) {
    let mut sorts = BTreeMap::<_, (usize, String)>::new();
    for (sort, example) in differences {
        sorts.entry(sort).or_insert((0, example)).0 += 1;
    }
    let show = |(sort, (count, example))| format!("{count} times, {sort}:\n{example}\n");
    assert!(sorts.is_empty(), "\n{}", Vec::from_iter(sorts.into_iter().map(show)).join("\n"));
}

/// `check` adds a word for each thing that differs, and returns how many things it has compared.
#[track_caller]
fn compare(least: usize, check: impl Fn(&Pair, &mut Vec<&'static str>) -> usize) {
    let (mut compared, mut differences) = (0, Vec::new());
    for pair in &BOOT.pairs {
        let mut words = Vec::new();
        compared += check(pair, &mut words);
        let example = || format!("{:?}\n{:?}", pair.theirs, pair.ours);
        differences
            .extend(words.iter().map(|word| (format!("{word} of {}", pair.call.name), example())));
    }
    assert_none(differences);
    assert!(compared >= least, "only {compared} were compared");
}

#[test]
fn each_call_that_auditd_has_is_in_the_log_with_its_arguments_and_result() {
    // auditd judges a call at its end, so it has the write that begins each login.
    let is_missing = |event: &&Event<'_>| {
        (their_key(event).1.name, event.call().text("comm").unwrap()) != ("write", "bash".into())
    };
    let missing = BOOT.only_theirs.iter().filter(is_missing);
    assert_none(missing.map(|event| (their_key(event).1.name.into(), format!("{event:?}"))));
    let names = BTreeSet::from_iter(BOOT.pairs.iter().map(|pair| pair.call.name));
    assert!(BOOT.pairs.len() > 10_000 && names.len() > 100, "{}: {names:?}", BOOT.pairs.len());
}

#[test]
fn each_call_in_the_log_is_one_that_auditd_has() {
    let extra = BOOT.only_ours.iter();
    assert_none(extra.map(|record| (record.text("syscall").into(), format!("{record:?}"))));
}

#[test]
fn the_ids_and_the_program_agree() {
    compare(10_000, |Pair { theirs, ours, next, call }, differences| {
        // auditd shows the caller as the call left it, and so as its next call finds it.
        let changes = ["set", "exec", "prctl"].iter().any(|start| call.name.starts_with(start));
        let (line, Some(ours)) = (theirs.call(), if changes { *next } else { Some(*ours) }) else {
            return 0;
        };
        for name in ["uid", "euid", "gid", "egid", "auid", "session"] {
            let their_name = if name == "session" { "ses" } else { name };
            differences.extend((line.number(their_name) != ours[name].as_i64()).then_some(name));
        }
        for name in ["comm", "exe"] {
            differences.extend((line.text(name).unwrap() != ours.text(name)).then_some(name));
        }
        // A parent can end between auditd's look at its child and ours.
        let parents = &BOOT.parents[&ours.number("pid")];
        differences.extend((!parents.contains(&line.number("ppid").unwrap())).then_some("ppid"));
        1
    });
}

/// The path with no `.` or `..`, by its spelling.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, step| {
        match step {
            Component::ParentDir => _ = plain.pop(),
            Component::CurDir => {}
            step => plain.push(step),
        }
        plain
    })
}

impl Pair {
    /// The `PATH`s of what the call itself named. An exec's further ones are its interpreters.
    fn objects(&self) -> impl Iterator<Item = Line<'static>> {
        let objects = self.theirs.lines("PATH").filter(|it| it.field("nametype") != Some("PARENT"));
        objects.take(if self.call.name.starts_with("exec") { 1 } else { usize::MAX })
    }

    /// auditd does not say which folder a descriptor stands for.
    fn working_folder(&self) -> Option<String> {
        let is_cwd = |index: usize| self.ours["args"][index].as_u64().unwrap() as i32 == AT_FDCWD;
        let cwd = self.theirs.lines("CWD").next()?.text("cwd");
        cwd.filter(|_| self.call.positions(Arg::DirFd).all(is_cwd))
    }
}

#[test]
fn the_paths_agree_as_they_were_named() {
    compare(2000, |pair, differences| {
        let root = Path::new(pair.ours["root"].as_str().unwrap_or("/"));
        let ours = ["path", "path2", "target"].map(|field| Path::new(pair.ours.text(field)));
        let has_path = pair.call.positions(Arg::Path).count() > 0;
        let names = pair.objects().filter(|_| has_path).filter_map(|line| line.text("name"));
        let check = |name: String| {
            let base = if name.starts_with('/') { Some("/".into()) } else { pair.working_folder() };
            let whole = base.map(|base| plain(&Path::new(&base).join(&name)));
            let whole = whole.map(|path| root.join(path.strip_prefix("/").unwrap_or(&path)));
            let agrees = |path: &&Path| match &whole {
                Some(whole) => path == whole || *path == Path::new(&name),
                None => path.ends_with(plain(name.as_ref())),
            };
            differences.extend((!ours.iter().any(agrees)).then_some("path"));
        };
        names.map(check).count()
    });
}

#[test]
fn a_true_path_is_the_one_name_that_the_inode_has() {
    let root_device = BOOT.pairs.iter().find(|pair| pair.call.name == "execve").unwrap();
    let root_device = root_device.objects().next().unwrap().field("dev");
    compare(500, |pair, differences| {
        let true_path = |[resolved, named]: [&str; 2]| {
            pair.ours[resolved].as_str().unwrap_or(pair.ours.text(named))
        };
        let ours = [["resolved", "path"], ["resolved2", "path2"]].map(true_path);
        let on_root = pair.objects().filter(|line| line.field("dev") == root_device);
        let names = on_root.filter_map(|line| BOOT.fixed_names.get(&line.number("inode")?));
        names.map(|name| differences.extend((!ours.contains(name)).then_some("resolved"))).count()
    });
}

#[test]
fn the_inode_its_mode_its_owner_and_whether_it_was_created_agree() {
    compare(500, |pair, differences| {
        let Some(inode) = pair.ours["inode"].as_i64() else { return 0 };
        let objects = Vec::from_iter(pair.objects().filter(|line| line.field("inode").is_some()));
        let Some(line) = objects.iter().find(|line| line.number("inode") == Some(inode)) else {
            differences.extend((!objects.is_empty()).then_some("inode"));
            return 0;
        };
        let modes = [line.field("mode").unwrap(), pair.ours.text("mode")];
        let [theirs, ours] = modes.map(|mode| mode.trim_start_matches('0'));
        differences.extend((theirs != ours).then_some("mode"));
        for (theirs, ours) in [("ouid", "owner_uid"), ("ogid", "owner_gid")] {
            differences.extend((line.number(theirs) != pair.ours[ours].as_i64()).then_some(ours));
        }
        if pair.call.name.starts_with("open") && pair.ours.number("ret") >= 0 {
            // auditd counts only new names, and `O_TMPFILE` makes a file with none.
            let flags = pair.ours["flags"].as_array().unwrap();
            let created =
                line.field("nametype") == Some("CREATE") || flags.contains(&"O_TMPFILE".into());
            differences.extend((created != (pair.ours["created"] == true)).then_some("created"));
        }
        1
    });
}

#[test]
fn a_programs_arguments_agree() {
    compare(10, |pair, differences| {
        let check = |line: Line<'_>| {
            let count = line.number("argc").unwrap();
            let theirs = (0..count).map(|index| line.text(&format!("a{index}")).unwrap());
            let theirs = Vec::from_iter(theirs.map(serde_json::Value::from));
            let ours = pair.ours["argv"].as_array().unwrap();
            // For a script, auditd has the arguments that the kernel makes for its interpreter.
            let is_script = pair.ours["interpreter"].is_string();
            let agrees = if is_script { theirs.ends_with(&ours[1..]) } else { theirs == *ours };
            differences.extend((!agrees).then_some("argv"));
        };
        pair.theirs.lines("EXECVE").map(check).count()
    });
}

#[test]
fn the_internet_addresses_agree() {
    compare(20, |pair, differences| {
        let bytes = pair.theirs.lines("SOCKADDR").next().and_then(|line| line.field("saddr"));
        let (host, port) = match bytes.map(|text| hex::decode(text).unwrap()).as_deref() {
            Some(&[2, 0, high, low, a, b, c, d, ..]) => (IpAddr::from([a, b, c, d]), [high, low]),
            _ => return 0,
        };
        let theirs = SocketAddr::new(host, u16::from_be_bytes(port)).to_string();
        // A datagram's sender is in a `receive` event, which comes when the sender changes.
        let is_sender = |event: &&Record| {
            (event.text("event"), event.text("remote")) == ("receive", &theirs)
                && event["pid"] == pair.ours["pid"]
        };
        let agrees = ["local", "remote"].iter().any(|field| pair.ours[field] == theirs)
            || (pair.call.name.starts_with("recv") && BOOT.network.iter().any(is_sender));
        differences.extend((!agrees).then_some("address"));
        1
    });
}

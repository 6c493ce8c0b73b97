//! Plays the stories of `cases.txt` to the built-in rules.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hk_detect::sigma::{Loader, Rules};
use hk_event::samples::{Actor, Story, daemon};
use hk_event::{Event, Field, File, Kind, Origin, Outline, Socket, Value};

use crate::alerts;

const CASES: &str = include_str!("cases.txt");

/// Words with `@` before a command say who runs it, and how.
fn start(story: &mut Story, parent: &Actor, command: &str, forks: bool) -> Actor {
    let mut words: Vec<_> = command.split(' ').map(String::from).collect();
    let marks: Vec<_> =
        words.drain(..words.iter().take_while(|w| w.starts_with('@')).count()).collect();
    let has = |mark: &str| marks.iter().any(|other| other == mark);
    if !words[0].starts_with('/') {
        words[0].insert_str(0, "/usr/bin/");
    }
    let pid = parent.pid + 1 + story.events.len() as u32;
    let mut process =
        Arc::unwrap_or_clone(if forks { story.fork(parent, pid) } else { parent.clone() });
    for mark in &marks {
        match mark.as_str() {
            "@login" => (process.auid, process.session) = (Some(1000), Some(3)),
            "@container" => process.container = Some(b"4f2a"[..].into()),
            "@rooted" => process.root = Some(b"/box"[..].into()),
            "@tty" => process.tty = Some(b"pts0"[..].into()),
            "@www" | "@setuid" => {
                (process.uid, process.euid, process.user) = (33, 33, Some(b"www-data"[..].into()))
            }
            _ => {}
        }
    }
    let mut program = story.exec(&process.into(), &words);
    let exec = story.events.last_mut().unwrap();
    let file = Arc::make_mut(exec.file.as_mut().unwrap());
    (file.in_memory, file.deleted) = (has("@memory"), has("@deleted"));
    if let Some(library) = marks.iter().find_map(|mark| mark.strip_prefix("@preload=")) {
        exec.push(
            Field::Env,
            Value::Pairs([format!("LD_PRELOAD={library}").as_bytes().into()].into()),
        );
    }
    if has("@setuid") {
        Arc::make_mut(&mut program).euid = 0;
    }
    if has("@listening") {
        story.net(&program, "accept", "10.0.0.5:80", "203.0.113.7:5000");
    }
    program
}

fn act(story: &mut Story, actor: &Actor, step: &str) {
    let open = |story: &mut Story, path, flags| {
        story.touch(actor, "openat", path).call.as_mut().unwrap().registers[2] = flags
    };
    let number = |word: &&str| match word.split_at_checked(2) {
        Some(("0x", digits)) => u64::from_str_radix(digits, 16).ok(),
        Some(("0o", digits)) => u64::from_str_radix(digits, 8).ok(),
        _ => word.parse().ok(),
    };
    match step.split(' ').collect::<Vec<_>>()[..] {
        [verb @ ("run" | "exec"), program] => _ = start(story, actor, program, verb == "run"),
        ["make", path] => story.create(actor, path),
        ["read", path] => open(story, path, 0),
        ["append", path] => open(story, path, 0o2101),
        ["empty", path] => open(story, path, 0o1101),
        ["delete", path] => _ = story.touch(actor, "unlinkat", path),
        [call @ ("rename" | "link"), old, new] => {
            story.touch(actor, &format!("{call}at"), old).file2 = Some(File::named(new.as_bytes()));
        }
        [name @ ("connect" | "accept"), peer] => {
            _ = story.net(
                actor,
                if name == "connect" { "connect" } else { "accept" },
                "10.0.0.5:4000",
                peer,
            );
        }
        ["refused", peer] => story
            .net(actor, "connect", "10.0.0.5:4000", peer)
            .push(Field::Error, Value::text("ECONNREFUSED")),
        ["dns", name] => {
            story.event(actor, Kind::Net, "dns").push(Field::Question, Value::text(name))
        }
        ["auth", name, ref rest @ ..] => {
            story.auth(
                actor,
                "other",
                rest.get(1).unwrap_or(&"alice"),
                rest.first().unwrap_or(&"success"),
            );
            story.events.last_mut().unwrap().name = name.into();
        }
        [how @ ("call" | "socket"), name, ref rest @ ..] => {
            let event = story.call(actor, name, 0);
            let registers = &mut event.call.as_mut().unwrap().registers;
            registers
                .iter_mut()
                .zip(rest.iter().filter_map(number))
                .for_each(|(register, n)| *register = n);
            event.file = rest
                .last()
                .filter(|word| word.starts_with('/'))
                .map(|path| File::named(path.as_bytes()));
            let socket = Socket { remote: "198.51.100.9:4444".parse().ok(), ..Socket::default() };
            event.socket = (how == "socket").then(|| socket.into());
        }
        ["named", call, name] => {
            let field = if call == "mount" { Field::Filesystem } else { Field::Name };
            story.touch(actor, call, "/mnt").push(field, Value::text(name));
        }
        ["kernel", path] => {
            story.event(actor, Kind::System, "kernel_exec").file =
                Some(File::named(path.as_bytes()))
        }
        ["monitor", name] => story.event(actor, Kind::System, name).origin = Origin::Monitor,
        [kind, name] => _ = story.event(actor, Kind::from_name(kind).expect(step), name),
        _ => panic!("{step}"),
    }
}

fn play(text: &str) -> Vec<Event> {
    let (programs, steps) = text.split_once(" => ").unwrap_or((text, ""));
    let mut story = Story::default();
    let actor = programs
        .split(" -> ")
        .fold(daemon(10, "/init"), |parent, command| start(&mut story, &parent, command, true));
    for step in steps.split(" ; ").filter(|step| !step.is_empty()) {
        let counted =
            step.split_once(' ').and_then(|(count, step)| Some((count.parse().ok()?, step)));
        let (count, step) = counted.unwrap_or((1, step));
        (0..count).for_each(|n: u32| act(&mut story, &actor, &step.replace('#', &n.to_string())));
    }
    story.events
}

#[test]
fn each_rule_fires_on_its_story_and_is_quiet_on_the_other() {
    let rules = Rules::builtin();
    assert!(rules.skipped.is_empty(), "{:#?}", rules.skipped);
    let (sieve, mut tested, mut wrong) = (rules.sieve(), BTreeSet::new(), Vec::new());
    let is_read = |event: &Event| {
        let outline = |call: &hk_event::Call| Outline {
            abi: call.abi,
            number: call.number,
            process: None,
            path: None,
            socket: None,
            names_more: false,
        };
        event.call.as_ref().is_none_or(|call| sieve(&outline(call)))
            || event.syscall() == Some("clone")
    };
    for case in CASES.split("\n\n").skip(1) {
        let [name, fires, quiet] = case.lines().collect::<Vec<_>>()[..] else { panic!("{case}") };
        tested.insert(name);
        for (line, expected) in [(fires, true), (quiet, false)] {
            let events: Vec<_> = play(&line[2..]).into_iter().filter(is_read).collect();
            if alerts(&rules, &events).iter().any(|alert| alert.rule.name.as_deref() == Some(name))
                != expected
            {
                wrong.push(format!("{name}: {line}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    let alerting = rules.runnable().iter().filter(|rule| rule.raises_alerts);
    assert_eq!(alerting.map(|rule| rule.name.as_deref().unwrap()).collect::<BTreeSet<_>>(), tested);
    assert!(tested.len() >= 80 && !is_read(&play("a => call read 3").pop().unwrap()));
}

#[test]
fn a_containers_folders_count_as_its_own_and_not_as_the_hosts() {
    let rules = Rules::builtin();
    let fires = |name, story| {
        alerts(&rules, &play(story)).iter().any(|alert| alert.rule.name.as_deref() == Some(name))
    };
    for (name, inside, outside) in [
        ("program_from_shared_folder", "@rooted sh -> /box/tmp/x", "sh -> /box/tmp/x"),
        (
            "program_from_shared_memory",
            "@rooted sh -> /box/dev/shm/x",
            "@rooted sh -> /boxdev/shm/x",
        ),
        (
            "environment_read",
            "@rooted cat => read /box/proc/7/environ",
            "cat => read /box/proc/7/environ",
        ),
        (
            "container_changes_host",
            "@rooted @container sh => append /etc/passwd",
            "@rooted @container sh => append /box/etc/passwd",
        ),
    ] {
        assert_eq!([fires(name, inside), fires(name, outside)], [true, false], "{name}");
    }
}

#[test]
fn each_rule_has_its_own_id_a_technique_and_a_description() {
    let (rules, mut ids) = (Rules::builtin(), BTreeSet::new());
    for rule in rules.runnable() {
        assert!(ids.insert(rule.id.as_ref().unwrap()), "{rule:?}");
        assert!(rule.techniques().count() > 0 && rule.description.is_some(), "{rule:?}");
    }
}

#[test]
fn the_folder_holds_the_built_in_rules_however_it_is_saved() {
    let copies = tempfile::tempdir().unwrap();
    std::fs::create_dir(copies.path().join("below")).unwrap();
    for entry in
        Path::new(env!("CARGO_MANIFEST_DIR")).join("rules").read_dir().unwrap().map(Result::unwrap)
    {
        let text = std::fs::read_to_string(entry.path()).unwrap().replace('\n', "\r\n");
        let copy = copies.path().join("below").join(entry.file_name()).with_extension("YAML");
        std::fs::write(copy, format!("\u{feff}{text}")).unwrap();
    }
    let mut loader = Loader::default();
    loader.load(copies.path()).unwrap();
    let rules = loader.finish().unwrap();
    assert_eq!(
        (rules.runnable().len(), rules.skipped.len()),
        (Rules::builtin().runnable().len(), 0)
    );
}

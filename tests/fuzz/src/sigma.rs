//! A file of Sigma rules, run over the events of a break-in.

use std::path::Path;
use std::sync::LazyLock;

use hk_detect::sigma::{Detector, Loader};
use hk_event::samples::Story;
use hk_event::{Event, Kind, Operation, Outline};

use crate::{Seeds, is_harmless};

static EVENTS: LazyLock<Vec<Event>> =
    LazyLock::new(|| [Story::break_in().events, Story::hostile().events].concat());

pub fn check(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let mut loader = Loader::default();
    let added = loader.add(Path::new("rules.yml"), text);
    let Some(rules) = added.ok().and_then(|()| loader.finish().ok()) else { return };
    let (mut detector, is_wanted) = (Detector::new(&rules), rules.sieve());
    let mut alerts = Vec::from_iter(EVENTS.iter().flat_map(|event| detector.check(event)));
    alerts.extend(detector.finish());
    for alert in alerts {
        let mut output = Vec::new();
        alert.write_text(true, &mut output);
        assert!(is_harmless(&output), "{}", output.escape_ascii());

        // `hkctl detect` decodes only the calls that the rules want, and those that shape processes.
        let Some(call) = alert.event.call.as_ref().filter(|_| alert.event.kind == Kind::Syscall)
        else {
            continue;
        };
        let (abi, number) = (call.abi, call.number);
        let outline =
            Outline { abi, number, process: None, path: None, socket: None, names_more: true };
        let shapes = matches!(
            outline.operation(),
            Some(Operation::Fork | Operation::Exec | Operation::Exit)
        );
        assert!(shapes || is_wanted(&outline), "{}", output.escape_ascii());
    }
}

pub fn seeds() -> Seeds {
    let files = [
        include_str!("../../../hkctl/detect/rules/accounts.yml"),
        include_str!("../../../hkctl/detect/rules/evasion.yml"),
        include_str!("../../../hkctl/detect/rules/execution.yml"),
        include_str!("../../../hkctl/detect/rules/network.yml"),
    ];
    // A correlation needs the rules that it counts, which come shortly before it.
    let documents = Vec::from_iter(files.iter().flat_map(|file| file.split("\n---\n")));
    let alone = documents.iter().map(|&document| document.into());
    alone.chain(documents.chunks(4).map(|some| some.join("\n---\n").into())).collect()
}

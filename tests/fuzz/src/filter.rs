//! The flags that select records, one word a line, and cursors.

use std::sync::LazyLock;

use clap::Parser;
use hk_event::samples::Story;
use hk_event::search::{Filter, FilterArgs};
use hk_event::{Cursor, Event};

use crate::Seeds;

static EVENTS: LazyLock<Vec<Event>> = LazyLock::new(|| Story::break_in().events);

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    filter: FilterArgs,
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Filter> {
    let flags = Flags::try_parse_from(str::from_utf8(bytes).ok()?.lines()).ok()?;
    Some(Filter::new(flags.filter))
}

pub fn check(bytes: &[u8]) {
    if let Some(cursor) = str::from_utf8(bytes).ok().and_then(|text| text.parse::<Cursor>().ok()) {
        assert_eq!(cursor.to_string().parse().ok(), Some(cursor));
    }
    let Some(mut filter) = parse(bytes) else { return };
    filter.clauses();
    for event in EVENTS.iter() {
        // A search reads only the parts of a log that these describe.
        if filter.matches(event) && !filter.needs_order() {
            assert!(filter.times().contains(&event.time));
            assert!(filter.kinds().is_empty() || filter.kinds().contains(&event.kind));
            let pid = event.process.as_ref().map(|process| process.pid);
            assert!(filter.pids().is_empty() || filter.pids().iter().any(|&it| Some(it) == pid));
        }
    }
}

pub(crate) const EXAMPLES: [&str; 12] = [
    "--syscall=open*,execve\n--result=success",
    "--kind=net,auth\n--boot=1",
    "--pid=1,2",
    "--subtree=1",
    "--user=root\n--comm=sh",
    "--path=/etc\n--exe=/usr/*",
    "--address=10.0.0.0/8,:22",
    "--text=passwd\n--regex=^/(etc|tmp)/",
    "--event=boot\n--sha256=1f2e3d4c",
    "--since=2020-03-01 14:30 UTC\n--until=10 min ago",
    "--where=syscall = execve and (uid = 0 or not exe = '/usr/*')",
    "--where=path = '/etc/passwd' or pid = 1 or ret < 0",
];

pub fn seeds() -> Seeds {
    EXAMPLES.iter().for_each(|flags| assert!(parse(flags.as_bytes()).is_some(), "{flags}"));
    EXAMPLES.map(Vec::from).into_iter().chain([Cursor::default().to_string().into()]).collect()
}

//! An `audit.rules` file, and what its rules make of events.

use std::sync::LazyLock;

use hk_event::Event;
use hk_event::audit::Rules;
use hk_event::samples::Story;

use crate::Seeds;

static EVENTS: LazyLock<Vec<Event>> = LazyLock::new(|| Story::break_in().events);

pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (rules, unused) = Rules::parse(&text);
    assert!(unused.is_sorted_by(|earlier, later| earlier.line < later.line));
    let captured = rules.calls();
    for event in EVENTS.iter() {
        // Narrowing capture must keep every call that the rules select.
        if let (Some(captured), Some(call)) = (&captured, event.syscall()) {
            assert!(!rules.tag(&mut event.clone()) || captured.contains(call), "{call}");
        }
    }
}

pub fn seeds() -> Seeds {
    include_str!("../seeds/audit.rules").lines().map(Vec::from).collect()
}

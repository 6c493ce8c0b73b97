//! What an export leaves if it never finishes.

use hk_event::samples::Story;
use hk_fleet::export::Table;

#[test]
fn an_export_that_is_killed_leaves_no_file() {
    let (folder, mut events) = (tempfile::tempdir().unwrap(), Story::break_in().events);
    events[5].time -= 86_400 * 1_000_000_000;
    let mut table = Table::new(folder.path());
    events.iter().for_each(|event| table.push(event).unwrap());
    // A killed process runs no destructor.
    std::mem::forget(table);
    for day in ["2026-02-28", "2026-03-01"] {
        let day = folder.path().join(format!("host=web%201/day={day}"));
        assert_eq!(day.read_dir().unwrap().count(), 0);
    }
}

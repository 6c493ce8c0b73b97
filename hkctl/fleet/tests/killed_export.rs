//! What an export leaves if it never finishes.

use hk_event::samples::Story;
use hk_fleet::export::Table;

#[test]
fn an_export_that_is_killed_leaves_no_file() {
    let (folder, events) = (tempfile::tempdir().unwrap(), Story::break_in().events);
    let mut table = Table::new(folder.path());
    // So many days that the first have been written out.
    for (day, mut event) in (0..40).zip(events.into_iter().cycle()) {
        event.time += day * 86_400 * 1_000_000_000;
        table.push(vec![event]).unwrap();
    }
    // A killed process runs no destructor.
    std::mem::forget(table);
    for day in ["2026-03-01", "2026-03-02"] {
        let day = folder.path().join(format!("host=web%201/day={day}"));
        assert_eq!(day.read_dir().unwrap().count(), 0);
    }
}

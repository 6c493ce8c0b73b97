//! The guides' commands, as they stand there, on the demo's log.

use std::fs;
use std::os::unix::fs::symlink;

use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::manual::Page;
use hk_system_tests::{must, scratch};

use crate::demo::DEMO;

/// Follows a page in a folder like the one that the demo leaves.
fn follow(name: &str) {
    let (page, folder) = (Page::read(format!("docs/{name}.md")), scratch(name));
    must(symlink(DEMO.log(), folder.join("log.img")));
    must(tool("cp").arg("-r").arg(DEMO.admin()).arg(folder.join("admin")).run());
    // An example of YAML names its file in its first line.
    for example in page.examples("yaml") {
        let name = example.lines().next().unwrap().trim_start_matches("# ");
        must(fs::write(folder.join(name), &example));
    }
    page.follow(&folder, &[]);
}

#[test]
fn the_first_guide_goes_as_written() {
    follow("try");
}

#[test]
fn the_guide_to_investigating_goes_as_written() {
    follow("investigate");
}

#[test]
fn the_guide_to_detection_goes_as_written() {
    follow("detect");
}

#[test]
fn the_guide_to_evidence_goes_as_written() {
    follow("evidence");
}

#[test]
fn the_page_of_records_goes_as_written() {
    follow("records");
}

//! The commands of programs other than `hkctl`, and the settings that pages show.

use std::fs;
use std::path::Path;
use std::process::Command;

use hk_system_tests::machine::target;
use hk_system_tests::manual::Page;
use hk_system_tests::{Hkctl, Part, must, scratch};

/// With `--help` at its end a command does nothing, and still refuses a word that it does not know.
fn assert_takes_what_pages_show(name: &str, program: &Path) {
    let uses = Vec::from_iter(Page::all().flat_map(|page| page.uses_of(name)));
    assert!(!uses.is_empty());
    let help = |words: &[String]| {
        let mut command = Command::new(program);
        command.args(words.iter().take_while(|word| *word != "--")).arg("--help");
        Hkctl(command)
    };
    uses.iter().for_each(|words| _ = help(words).ok());
    help(&[&uses[0][..], &["--no-such-flag".into()]].concat()).exits(2);
}

#[test]
fn xtask_takes_each_of_its_commands() {
    assert_takes_what_pages_show("xtask", &target().join("debug/xtask"));
}

#[test]
fn the_external_recorder_takes_each_of_its_commands() {
    assert_takes_what_pages_show("hitchhiker-recorder", &must(Part::ExternalRecorder.get()));
}

#[test]
fn the_examples_of_settings_are_valid() {
    let file = scratch("examples").join("host.toml");
    for page in ["docs/settings.md", "docs/operate.md"] {
        let examples = Page::read(page).examples("toml");
        assert!(!examples.is_empty(), "{page}");
        for example in examples {
            must(fs::write(&file, example));
            Hkctl::new(&["config", "check"]).arg(&file).ok();
        }
    }
}

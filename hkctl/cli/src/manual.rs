//! Tests that hold the manual to the command line: `docs/commands.md` is made from it, and every
//! command that a page shows must parse.

use std::collections::BTreeMap;

use clap::error::ErrorKind;
use clap::{Arg, Command, CommandFactory};
use hk_system_tests::manual::{Page, table};

use crate::Cli;

type Row = [String; 2];

/// Help is plain text, in which these would start Markdown's emphasis or a tag.
fn as_markdown(help: &str) -> String {
    let help = help.trim_end_matches('.').replace("\n\n", ". ");
    format!("{}.", help.replace('*', "\\*").replace('<', "\\<"))
}

fn row(flag: &Arg) -> Row {
    let mut words = Vec::from_iter(flag.get_short().map(|short| format!("-{short},")));
    words.extend(flag.get_long().map(|long| format!("--{long}")));
    let mut meaning = Vec::from_iter(flag.get_help().map(|help| as_markdown(&help.to_string())));
    if flag.get_action().takes_values() {
        words.extend(flag.get_value_names().unwrap_or_default().iter().map(ToString::to_string));
        let choices = flag.get_possible_values();
        let names = Vec::from_iter(choices.iter().map(|it| format!("`{}`", it.get_name())));
        if choices.iter().any(|choice| choice.get_help().is_some()) {
            let helps = choices.iter().map(|it| it.get_help().map(ToString::to_string));
            let explain = |(name, help): (_, Option<String>)| match help {
                Some(help) => format!("{name}: {}", as_markdown(&help)),
                None => format!("{name}."),
            };
            meaning.extend(names.iter().zip(helps).map(explain));
        } else if !names.is_empty() {
            meaning.push(format!("One of {}.", names.join(", ")));
        }
        let defaults = flag.get_default_values().iter();
        meaning.extend(defaults.map(|value| format!("The default is `{}`.", value.display())));
    }
    [format!("`{}`", words.join(" ")), meaning.join(" ")]
}

/// A command's flags by their headings in `--help`, where most have none.
fn groups(command: &Command) -> BTreeMap<&str, Vec<Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for flag in command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help") {
        groups.entry(flag.get_help_heading().unwrap_or_default()).or_default().push(row(flag));
    }
    groups
}

/// Its section, and those of its subcommands. `shared` flags get a link in place of their rows.
fn describe(command: &Command, shared: &BTreeMap<&str, Vec<Row>>) -> String {
    let name = command.get_bin_name().unwrap();
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let mut parts = vec![format!("### {name}\n"), format!("{}\n", as_markdown(&about))];
    let (mut rows, mut links) = (Vec::new(), Vec::new());
    for (heading, mut own) in groups(command) {
        if let Some(common) = shared.get(heading).filter(|it| it.iter().all(|it| own.contains(it)))
        {
            own.retain(|row| !common.contains(row));
            links.push(format!("[{heading}](#{})", heading.to_lowercase().replace(' ', "-")));
        }
        rows.extend(own);
    }
    if !command.has_subcommands() {
        let usage = command.clone().render_usage().to_string();
        parts.push(format!("```text\n{}\n```\n", usage.trim_start_matches("Usage: ")));
        let after = command.get_after_help().map(ToString::to_string);
        parts.extend(after.as_deref().map(examples));
    } else if command.get_subcommands().any(|below| below.get_after_help().is_none()) {
        parts.extend(command.get_after_help().map(|after| examples(&after.to_string())));
    }
    parts.extend((!rows.is_empty()).then(|| table(["Argument", "Meaning"], rows)));
    parts.extend((!links.is_empty()).then(|| format!("It also takes: {}.\n", links.join(", "))));
    parts.extend(command.get_subcommands().map(|below| describe(below, shared)));
    parts.join("\n")
}

/// The end of a command's help, which has examples and then perhaps a remark.
fn examples(after_help: &str) -> String {
    let (examples, remark) = after_help.split_once("\n\n").unwrap_or((after_help, ""));
    let lines = examples.lines().filter_map(|line| line.strip_prefix("  "));
    let block = format!("```sh\n{}\n```\n\n{remark}", Vec::from_iter(lines).join("\n"));
    format!("{}\n", block.trim_end())
}

#[test]
fn the_page_of_commands_is_current() {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    // This command has every group of flags that others share.
    let mut shared = groups(top.find_subcommand("detect").unwrap());
    shared.remove("");
    let mut commands = Vec::from_iter(top.get_subcommands());
    commands.sort_by_key(|command| command.get_name());

    let summary = |command: &&Command| {
        let (name, about) = (command.get_name(), command.get_about().unwrap().to_string());
        [format!("[`{name}`](#hkctl-{name})"), as_markdown(&about)]
    };
    let mut parts = vec![table(["Command", "What it does"], commands.iter().map(summary))];
    parts.push("## Flags that commands share\n".into());
    for (heading, rows) in &shared {
        parts.push(format!("### {heading}\n\n{}", table(["Flag", "Meaning"], rows.clone())));
    }
    parts.push("## Each command\n".into());
    parts.extend(commands.iter().map(|command| describe(command, &shared)));
    Page::read("docs/commands.md").assert_generated("commands", &parts.join("\n"));
}

fn refusal(words: &[String]) -> Option<clap::Error> {
    let parsed = Cli::command().no_binary_name(true).try_get_matches_from(words);
    parsed.err().filter(clap::Error::use_stderr)
}

#[test]
fn every_command_that_a_page_shows_is_one_that_hkctl_takes() {
    let (mut count, mut faults) = (0, Vec::new());
    for page in Page::all() {
        let uses = page.uses_of("hkctl");
        count += uses.len();
        let whole = uses.into_iter().filter_map(|words| Some((refusal(&words)?, words)));
        // A sentence names a command without all that it needs, and with words for its values.
        let spans = page.code_spans().filter_map(|it| shlex::split(it.strip_prefix("hkctl ")?));
        let named =
            spans.filter_map(|words| Some((refusal(&words)?, words))).filter(|(error, _)| {
                matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)
            });
        let path = page.path.display();
        faults
            .extend(whole.chain(named).map(|(error, words)| format!("{path}: {words:?}\n{error}")));
    }
    assert!(count > 100 && faults.is_empty(), "of {count}:\n{}", faults.join("\n"));
}

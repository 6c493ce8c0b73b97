//! Reads the manual, so that tests can hold it to the product.
//!
//! A page keeps what is generated between `<!-- generated: NAME -->` and `<!-- end -->`. A block
//! of commands is run only if its fence says `tested`, so no test touches a disk or a host that an
//! example has made up.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use xtask::command::search_path;
use xtask::{Part, files, root};

use crate::{Hkctl, must};

/// Every file of the checkout whose name ends so, apart from those that a build makes.
pub fn sources(extension: &str) -> Vec<PathBuf> {
    let is_source = |path: &PathBuf| !["target", ".git"].contains(&&*files::name(path));
    let top = must(files::list(root())).into_iter().filter(is_source);
    let all = top.flat_map(|it| if it.is_dir() { must(files::walk(&it)) } else { vec![it] });
    all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// A Markdown file.
pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

/// A fenced block of code.
struct Block {
    /// The words behind the opening fence, such as `sh` and `tested`.
    labels: Vec<String>,
    text: String,
}

impl Block {
    fn is(&self, label: &str) -> bool {
        self.labels.iter().any(|it| it == label)
    }

    /// Each command, with the output that a `console` block shows for it.
    fn steps(&self) -> Vec<(String, String)> {
        let text = self.text.replace("\\\n", "");
        if self.is("console") {
            let text = format!("\n{text}");
            let steps =
                text.split("\n$ ").skip(1).map(|it| it.split_once('\n').unwrap_or((it, "")));
            steps.map(|(command, output)| (command.into(), output.into())).collect()
        } else {
            Vec::from_iter(self.is("sh").then_some((text, String::new())))
        }
    }
}

impl Page {
    /// `path` counts from the checkout's root.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = root().join(path);
        Self { text: must(fs::read_to_string(&path)), path }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        sources("md").into_iter().map(Self::read)
    }

    fn events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// Where its links and images lead.
    pub fn links(&self) -> impl Iterator<Item = String> {
        self.events().filter_map(|event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.into_string())
            }
            _ => None,
        })
    }

    /// The anchors that GitHub gives its headings.
    pub fn anchors(&self) -> Vec<String> {
        let (mut anchors, mut text) = (Vec::new(), String::new());
        for event in self.events() {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Text(piece) | Event::Code(piece) => text.push_str(&piece),
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|it| it.is_alphanumeric() || " -_".contains(it));
                    anchors.push(text.to_lowercase().replace(' ', "-"));
                }
                _ => {}
            }
        }
        anchors
    }

    /// What it has between backticks, outside blocks.
    pub fn code_spans(&self) -> impl Iterator<Item = String> {
        self.events().filter_map(|event| match event {
            Event::Code(code) => Some(code.into_string()),
            _ => None,
        })
    }

    fn blocks(&self) -> Vec<Block> {
        let (mut blocks, mut open) = (Vec::new(), None);
        for event in self.events() {
            match (event, &mut open) {
                (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(labels))), _) => {
                    let labels = labels.split_whitespace().map(String::from).collect();
                    open = Some(Block { labels, text: String::new() });
                }
                (Event::Text(piece), Some(block)) => block.text.push_str(&piece),
                (Event::End(TagEnd::CodeBlock), _) => blocks.extend(open.take()),
                _ => {}
            }
        }
        blocks
    }

    /// The text of each block in this language.
    pub fn examples(&self, language: &str) -> Vec<String> {
        self.blocks().into_iter().filter(|it| it.is(language)).map(|it| it.text).collect()
    }

    /// The arguments of each use of `program` in its blocks of commands.
    pub fn uses_of(&self, program: &str) -> Vec<Vec<String>> {
        let mut uses = Vec::new();
        for (script, _) in self.blocks().iter().flat_map(Block::steps) {
            for line in script.lines().filter(|line| line.contains(program)) {
                let line = line.replace("<(", "( ").replace(')', " )");
                let words = shlex::split(&line).unwrap_or_else(|| panic!("bad quotes in {line}"));
                let commands = words.split(|word| word.starts_with(['|', '&', ';', '(', ')']));
                for command in commands {
                    let mut words = command.iter().take_while(|it| !it.starts_with(['<', '>']));
                    // These run the command that follows them.
                    let is_prefix = |word: &str| {
                        ["sudo", "ssh", "cargo"].contains(&word) || word.starts_with("root@")
                    };
                    if words.find(|word| !is_prefix(word)).is_some_and(|word| word == program) {
                        uses.push(words.cloned().collect());
                    }
                }
            }
        }
        uses
    }

    /// Runs its `tested` blocks in order, in `folder`. Each `(from, to)` first replaces a made-up
    /// name with a real one.
    ///
    /// A command that is shown with output must print that. Any other must succeed.
    pub fn follow(&self, folder: &Path, stand_ins: &[(&str, &str)]) {
        let blocks = Vec::from_iter(self.blocks().into_iter().filter(|it| it.is("tested")));
        assert!(!blocks.is_empty(), "{} has no tested block", self.path.display());
        let hkctl = must(Part::Hkctl.get());
        let path = hkctl.parent().map(PathBuf::from).into_iter().chain(search_path());
        let path = must(env::join_paths(path));
        let stand_in = |text| stand_ins.iter().fold(text, |it: String, (a, b)| it.replace(a, b));
        for (script, shown) in blocks.iter().flat_map(Block::steps) {
            let (script, shown) = (stand_in(script), stand_in(shown));
            for rest in script.split("--host ").skip(1) {
                let address = rest.split_whitespace().next().unwrap_or_default();
                assert!(address.contains("127.0.0.1:"), "{address} is no host of this test's");
            }
            let mut bash = Command::new("bash");
            bash.args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{script}")]);
            bash.current_dir(folder).env("PATH", &path).env("HOME", folder);
            bash.env("HKCTL_PASSPHRASE_FILE", "passphrase");
            let ran = Hkctl(bash).run();
            let page = self.path.display();
            if shown.is_empty() {
                assert_eq!(ran.status, 0, "{page}:\n{script}\n{}", ran.stdout);
            } else if let Some(piece) = first_missing(&shown, &ran.stdout) {
                panic!("{page}: `{script}` does not print {piece:?}:\n{}", ran.stdout);
            }
        }
    }

    /// The page's generated part of this name must be `fresh`.
    #[track_caller]
    pub fn assert_generated(&self, name: &str, fresh: &str) {
        let (start, end) = (format!("<!-- generated: {name} -->\n"), "<!-- end -->");
        let (before, rest) = self.text.split_once(&start).expect(&start);
        let after = rest.split_once(end).expect(end).1;
        self.assert_is(&format!("{before}{start}\n{}\n\n{end}{after}", fresh.trim()));
    }

    /// The whole page must be `fresh`. With `HK_UPDATE=1` it is rewritten.
    #[track_caller]
    pub fn assert_is(&self, fresh: &str) {
        if env::var_os("HK_UPDATE").is_some() {
            return must(fs::write(&self.path, fresh));
        }
        let page = self.path.display();
        assert!(self.text == fresh, "{page} is stale: run this test again with HK_UPDATE=1");
    }
}

/// A Markdown table.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = [heading.map(String::from), ["---"; N].map(String::from)].into_iter().chain(rows);
    rows.map(|row| format!("| {} |\n", row.map(|it| it.replace('|', "\\|")).join(" | "))).collect()
}

/// The first piece of `shown` that `printed` lacks, in their order. An ellipsis or a line's end
/// stands for any text, and a number with its unit for any other, since they differ between runs.
fn first_missing<'a>(shown: &'a str, printed: &str) -> Option<&'a str> {
    const UNITS: [&str; 9] = ["ms", "s", "min", "h", "days", "B", "KiB", "MiB", "GiB"];
    let shape = |text: &str| {
        let words = text.split([' ', ',', '\n']).filter(|it| !it.is_empty() && !UNITS.contains(it));
        let text = Vec::from_iter(words).join(" ");
        let alike = |it: char| if it.is_ascii_digit() || it == '.' { '0' } else { it };
        let mut characters = Vec::from_iter(text.chars().map(alike));
        characters.dedup_by(|next, last| (*next, *last) == ('0', '0'));
        String::from_iter(characters)
    };
    let printed = shape(printed);
    let mut rest = printed.as_str();
    shown
        .split(['\n', '…'])
        .find(|piece| rest.split_once(&shape(piece)).map(|(_, behind)| rest = behind).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_may_differ_in_numbers_and_where_an_ellipsis_stands() {
        let printed = "tar[210]   read /a\ncat[9] wrote /b to c\n";
        assert_eq!(first_missing("tar[7] read /a\n…\ncat[88] … to c", printed), None);
        assert_eq!(first_missing("tar[7] wrote /a", printed), Some("tar[7] wrote /a"));
        assert_eq!(first_missing("cat\ntar", printed), Some("tar"));
    }

    #[test]
    fn a_programs_arguments_end_where_the_shell_takes_over() {
        let text = "```sh\nsudo hkctl a 'b c' \\\n  d >e && hkctl f | g # hkctl h\n\
                    apt install hkctl\nsource <(hkctl i)\n```\n```console\n$ hkctl j\nhkctl k\n```";
        let uses = Page { path: PathBuf::new(), text: text.into() }.uses_of("hkctl");
        assert_eq!(uses, [&["a", "b c", "d"][..], &["f"], &["i"], &["j"]]);
    }
}

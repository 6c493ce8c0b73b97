//! What pages point at: other pages, their headings, and tests.

use std::collections::HashSet;
use std::fs;

use hk_system_tests::machine::root;
use hk_system_tests::manual::{Page, sources};
use hk_system_tests::must;

fn leads_somewhere(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    path.exists() && (anchor.is_empty() || Page::read(path).anchors().contains(&anchor.into()))
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        let links = page.links().filter(|it| !it.contains("://") && !leads_somewhere(&page, it));
        broken.extend(links.map(|link| format!("{}: {link}", page.path.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
    let readme = Page::read("README.md");
    assert!(leads_somewhere(&readme, "#licence") && !leads_somewhere(&readme, "#nothing"));
}

#[test]
fn every_page_of_the_manual_is_linked_from_the_readme() {
    let linked = Vec::from_iter(Page::read("README.md").links());
    let pages = sources("md").into_iter().filter(|it| it.parent() == Some(&root().join("docs")));
    for page in pages {
        let name = page.strip_prefix(root()).unwrap().to_string_lossy();
        assert!(linked.iter().any(|link| link.starts_with(&*name)), "{name}");
    }
}

/// For each file with tests: the steps of its path, and its modules and functions.
fn names_in_test_files() -> Vec<HashSet<String>> {
    let files = sources("rs").into_iter().map(|path| (must(fs::read_to_string(&path)), path));
    // The suite `guards` makes some of its tests with macros.
    let has_tests = |text: &str| text.contains("#[test]") || text.contains("on_each_board!");
    let names = files.filter(|(text, _)| has_tests(text)).map(|(text, path)| {
        let path = path.strip_prefix(root()).unwrap().with_extension("");
        let words = Vec::from_iter(text.split(|it: char| !it.is_alphanumeric() && it != '_'));
        let items = words.windows(2).filter(|pair| ["fn", "mod"].contains(&pair[0]));
        let steps = path.iter().map(|step| step.to_string_lossy().into());
        let of_macro = text.contains("on_rme!").then(|| "rme".into());
        steps.chain(items.map(|pair| pair[1].into())).chain(of_macro).collect()
    });
    names.collect()
}

#[test]
fn every_test_that_a_page_cites_for_a_guard_exists() {
    let files = names_in_test_files();
    let exists = |citation: &str| {
        let steps = citation.split("::").filter(|step| !["", "…"].contains(step));
        files.iter().any(|names| steps.clone().all(|step| names.contains(step)))
    };
    for page in ["docs/threat-model.md", "docs/granules.md"].map(Page::read) {
        // A test that is cited without its module is known by its long name.
        let is_test = |span: &String| {
            !span.contains(' ') && (span.contains("::") || span.matches('_').count() > 4)
        };
        let (found, missing): (Vec<_>, Vec<_>) =
            page.code_spans().filter(is_test).partition(|citation| exists(citation));
        assert!(found.len() > 5 && missing.is_empty(), "{}: {missing:#?}", page.path.display());
    }
    assert!(!exists("core::pool::no_key_is_in_linux_memory"));
}

//! The real programs that read what `hkctl` writes.

use std::path::Path;
use std::process::Command;

use hk_system_tests::machine::cache;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::{must, scratch};

/// The page's document once it has loaded and its script has run.
pub fn in_browser(page: &Path, query: &str) -> String {
    let mut chromium = tool("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic"]);
    chromium.args(["--no-first-run", "--disable-background-networking", "--disable-sync"]);
    chromium.args(["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    // It refuses to start as root with its sandbox.
    chromium.args((must(cache::user_id()) == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", scratch("chromium").display()));
    must(chromium.arg("--dump-dom").arg(format!("file://{}#q={query}", page.display())).read())
}

/// One section of the report.
pub fn section<'a>(document: &'a str, id: &str) -> &'a str {
    let (_, rest) = document.split_once(&format!("<section id=\"{id}\"")).expect(id);
    rest.split_once("</section>").expect(id).0
}

/// What Graphviz draws for a graph: for each node, its label's lines joined.
pub fn drawn_labels(graph: &Path) -> Vec<String> {
    let drawing = must(tool("dot").arg("-Tjson").arg(graph).read());
    let drawing: serde_json::Value = must(serde_json::from_str(&drawing));
    let label = |node: &serde_json::Value| {
        node["_ldraw_"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|step| step["text"].as_str())
            .collect()
    };
    drawing["objects"].as_array().unwrap().iter().map(label).collect()
}

/// Python with one package from PyPI, which is installed into the cache on first use.
pub fn python_with(requirement: &str) -> Command {
    let version = must(tool("python3").arg("--version").read());
    let name = format!("{requirement}-{}", version.trim()).replace(['=', ' '], "-");
    let packages = must(cache::entry(&name, |folder| {
        let mut pip = tool("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", requirement, "--target"]);
        pip.arg(folder).read().map(drop)
    }));
    let mut python = tool("python3");
    python.env("PYTHONPATH", packages);
    python
}

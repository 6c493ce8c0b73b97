//! The real programs that read what `hkctl` writes.

use std::fs;
use std::path::Path;

use hk_system_tests::machine::cache;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::{must, scratch};

/// The page's document once it has loaded and its script has run.
pub fn in_browser(page: &Path, query: &str) -> String {
    let profile = scratch(&format!("chromium-{:?}", std::thread::current().id()));
    let mut chromium = tool("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic"]);
    chromium.arg("--window-size=1366,850");
    chromium.args(["--no-first-run", "--disable-background-networking", "--disable-sync"]);
    chromium.args(["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    // It refuses to start as root with its sandbox.
    chromium.args((must(cache::user_id()) == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.display()));
    must(chromium.arg("--dump-dom").arg(format!("file://{}#q={query}", page.display())).read())
}

/// Lists what is wrong with the layout, in the page's title.
const MEASURE: &str = r##"<script>{
const box = (element) => element.getBoundingClientRect();
const texts = [...document.querySelectorAll("#graph svg text")];
const faults = [];
if (innerWidth > 1366 || document.documentElement.scrollWidth > innerWidth) faults.push("too wide");
if (box(document.querySelector("#graph svg")).bottom > 768) faults.push("the graph needs scrolling");
if (texts.length < 5) faults.push("the graph is empty");
for (const [index, text] of texts.entries()) {
  const a = box(text), frame = text.previousElementSibling;
  if (a.height < 10) faults.push(`tiny: ${text.textContent}`);
  if (frame?.tagName === "rect" && a.right > box(frame).right) faults.push(`spills: ${text.textContent}`);
  const covers = (b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  if (texts.slice(0, index).map(box).some(covers)) faults.push(`covered: ${text.textContent}`);
}
document.title = `faults: [${faults}]`;
}</script>"##;

/// On a screen of 1366 by 768, the graph is in view at first sight, and every label can be read.
#[track_caller]
pub fn assert_fits_a_laptop(page: &Path) {
    let copy = page.with_extension("measured.html");
    let open_to_scripts = must(fs::read_to_string(page)).replacen("Content-Security-Policy", "", 1);
    must(fs::write(&copy, open_to_scripts + MEASURE));
    let document = in_browser(&copy, "");
    let title = document.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0;
    assert_eq!(title, "faults: []", "{page:?}");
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

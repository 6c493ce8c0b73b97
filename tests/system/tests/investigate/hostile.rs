//! Names that try to be more than names, recorded on a real host, in the investigator's outputs.
//! The suite `capture` does the same for `hkctl log`.

use std::io::Read;
use std::process::Stdio;
use std::sync::LazyLock;

use hk_system_tests::machine::root;
use hk_system_tests::{Host, Record, must};

use crate::queries::duckdb;
use crate::readers::{drawn_labels, in_browser, section};
use crate::readings::Readings;

const NAME: &[u8] =
    b"/tmp/.a\n\"];x[label=\\N] \x1b[2J<img src=x onerror=alert(1)>&lt;\xff\xe2\x80\xae\\";

/// That name, as every output for people must show it.
const SHOWN: &str =
    r"/tmp/.a\n\x22];x[label=\\N] \x1b[2J<img src=x onerror=alert(1)>&lt;\xff\xe2\x80\xae\\";

/// The name is a program, an argument, a file that is written, and a line in a log.
pub static BOOT: LazyLock<(Host, Readings)> = LazyLock::new(|| {
    let host = Host::new("hostile").reachable();
    let live = host.boot();
    let codes: String = NAME.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    let pid = live.sh(&format!(
        r#"name=$(printf '{codes}')
        (echo $BASHPID
        cp /usr/bin/bash "$name"
        "$name" -c 'echo "$0</script>" >>/var/log/app.log' "$name")
        # An exec seals all that came before it.
        /usr/bin/true"#
    ));
    host.wait_until_listening(&live);
    let readings = Readings::take(pid.trim(), |words| host.hkctl_live(&live, words));
    live.power_off();
    (host, readings)
});

static HOST: LazyLock<&Host> = LazyLock::new(|| &BOOT.0);

fn assert_harmless(output: &str) {
    assert!(
        !output.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
        "{output}"
    );
}

#[test]
fn text_keeps_each_record_on_its_line() {
    let rules = root().join("hkctl/detect/rules");
    for (command, starts) in [
        (HOST.hkctl(&["tree"]), &["Boot ", "20", "19", "(not in these records)"][..]),
        (HOST.hkctl(&["trace", "/var/log/app.log"]), &["What ", "  "]),
        (HOST.hkctl(&["detect"]).arg("--rules").arg(&rules), &["[medium] ", "[low] "]),
    ] {
        let output = command.ok();
        assert_harmless(&output);
        assert!(output.contains(SHOWN), "{output}");
        let is_ours =
            |line: &str| line.is_empty() || starts.iter().any(|start| line.starts_with(start));
        assert!(output.lines().all(is_ours), "{output}");
    }
}

#[test]
fn graphviz_draws_the_name_as_it_is_written() {
    let graph = HOST.hkctl(&["trace", "/var/log/app.log", "--format", "dot"]).ok();
    assert_harmless(&graph);
    let labels = drawn_labels(&HOST.write("trace.dot", &graph));
    assert_eq!(labels.len(), graph.lines().filter(|line| line.contains(" [shape=")).count());
    assert!(labels.contains(&format!("\"{SHOWN}\"")), "{labels:#?}");
}

#[test]
fn a_browser_shows_the_name_as_text() {
    let page = HOST.hkctl(&["report", "--trace", "/var/log/app.log"]).ok();
    assert_harmless(&page);
    assert!(!page.contains("<img") && page.matches("</script>").count() == 1);
    let document = in_browser(&HOST.write("report.html", page), "onerror");
    let as_text = SHOWN.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    for id in ["graph", "steps", "timeline", "tree"] {
        assert!(section(&document, id).contains(&as_text), "{id}");
    }
    // The page's own script ran to its end.
    assert!(section(&document, "tree").contains(" miss\">"));
}

#[test]
fn json_and_parquet_give_the_exact_bytes_back() {
    let detect = HOST.hkctl(&["detect", "--format", "json"]).arg("--rules");
    let alerts = detect.arg(root().join("hkctl/detect/rules")).ok();
    assert!(alerts.lines().map(Record::parse).any(|alert| alert["path_hex"] == hex::encode(NAME)));

    HOST.hkctl(&["export"]).arg("--parquet").arg(HOST.state.join("table")).ok();
    let query = "SELECT DISTINCT extra->>'exe_hex' FROM records WHERE kind = 'app'";
    assert!(duckdb(&HOST.state, &[query])[0].contains(&hex::encode(NAME)));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let commands: [&[&str]; 6] = [
        &["log"],
        &["log", "--format", "audit"],
        &["tree"],
        &["trace", "/var/log/app.log"],
        &["trace", "1", "--format", "dot"],
        &["report"],
    ];
    for words in commands {
        let (reader, writer) = must(std::io::pipe());
        drop(reader);
        let mut child = must(HOST.hkctl(words).0.stdout(writer).stderr(Stdio::piped()).spawn());
        let mut errors = String::new();
        must(child.stderr.take().unwrap().read_to_string(&mut errors));
        assert!(must(child.wait()).success() && !errors.contains("pipe"), "{words:?}: {errors}");
    }
}

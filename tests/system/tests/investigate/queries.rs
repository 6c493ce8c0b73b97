//! The queries of `docs/export.md`, as they stand there, on the demo's log.

use std::path::Path;
use std::process::Command;

use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::tools;
use hk_system_tests::{must, scratch};

use crate::demo::DEMO;
use crate::readers::python_with;

const MANUAL: &str = include_str!("../../../../docs/export.md");

/// How each query begins, and what one of its rows holds.
const ANSWERS: [(&str, &str); 5] = [
    ("-- Where do failed logins", "127.0.0.1|alice|1|1"),
    ("-- What did people run", "|alice|tar -cf /tmp/.cache/stolen.tar -C /srv secrets"),
    ("-- Which programs are rare", "/usr/local/bin/backup-helper|"),
    ("-- Which sessions opened", "|alice|/srv/secrets/payroll.txt|127.0.0.1:4444"),
    ("-- Where is the evidence weak", "guest|"),
];

fn statements() -> impl Iterator<Item = &'static str> {
    MANUAL.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

fn statement(start: &str) -> &'static str {
    statements().find(|statement| statement.starts_with(start)).expect(start)
}

/// Each query's rows, with `|` between the values. `prelude` defines Python's `rows(statement)`.
fn ask(mut python: Command, prelude: &str, view: &str, queries: &[&str]) -> Vec<String> {
    let script = format!(
        "import json, sys\n{prelude}\n\
         text = lambda query: '\\n'.join('|'.join(map(str, row)) for row in rows(query))\n\
         print(json.dumps([text(query) for query in sys.argv[1:]][1:]))"
    );
    let output = must(python.args(["-c", &script, statement(view)]).args(queries).read());
    must(serde_json::from_str(output.lines().last().unwrap_or_default()))
}

/// On the table in `folder/table`.
pub fn duckdb(folder: &Path, queries: &[&str]) -> Vec<String> {
    let mut python = python_with("duckdb==2.0.1");
    python.current_dir(folder);
    // As text, since Python's client needs a further package for times with a zone.
    let prelude = "import duckdb\n\
        def rows(query):\n\
        \x20   result = duckdb.sql(query)\n\
        \x20   return [] if result is None else result.select('COLUMNS(*)::VARCHAR').fetchall()";
    ask(python, prelude, "-- DuckDB", queries)
}

fn spark(folder: &Path, queries: &[&str]) -> Vec<String> {
    must(tools::install(&[("default-jre-headless", "java")]));
    let mut python = python_with("pyspark==4.3.0");
    python.current_dir(folder).env("SPARK_LOCAL_IP", "127.0.0.1");
    let prelude = "from pyspark.sql import SparkSession\n\
        spark = SparkSession.builder.master('local[1]').config('spark.ui.enabled', 'false').getOrCreate()\n\
        rows = lambda query: spark.sql(query).collect()";
    ask(python, prelude, "-- Spark", queries)
}

fn check(engine: fn(&Path, &[&str]) -> Vec<String>) {
    assert_eq!(statements().count(), ANSWERS.len() + 2, "a query in the manual has no test");
    let folder = scratch("export");
    for _ in 0..2 {
        DEMO.hkctl(&["export", "--redact", "summer2026"])
            .arg("--parquet")
            .arg(folder.join("table"))
            .ok();
    }
    let mut queries = ANSWERS.map(|(start, _)| statement(start)).to_vec();
    queries.push(
        "SELECT count(*), count_if(command_line LIKE '%summer2026%'), count_if(verified) FROM records",
    );
    let answers = engine(&folder, &queries);
    for ((start, wanted), answer) in ANSWERS.iter().zip(&answers) {
        assert!(answer.contains(wanted), "{start}:\n{answer}");
    }
    let violations = DEMO.count(&["--kind", "violation"]);
    let weak = answers[4].lines().map(|row| must(row.split('|').nth(3).unwrap().parse::<u64>()));
    assert_eq!(weak.sum::<u64>(), violations);
    let records = DEMO.count(&[]);
    assert_eq!(answers[5], format!("{records}|0|{records}"));
}

#[test]
fn duckdb_answers_the_manuals_queries() {
    check(duckdb);
}

#[test]
#[ignore = "slow"]
fn spark_answers_the_manuals_queries() {
    check(spark);
}

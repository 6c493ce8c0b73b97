//! The queries of `docs/export.md`, as they stand there, on the demo's log.

use std::path::Path;
use std::process::Command;

use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::tools;
use hk_system_tests::programs::spark_s3_libraries;
use hk_system_tests::servers::{S3_KEY, S3_SECRET, Server, point_at_store};
use hk_system_tests::{must, scratch};
use xtask::tools::python_with;

use crate::demo::DEMO;
use crate::feeds::forward_demo;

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
    let output = must(python.args(["-c", &script, view]).args(queries).read());
    must(serde_json::from_str(output.lines().last().unwrap_or_default()))
}

/// Runs the queries on the table in `folder/table`.
pub fn duckdb(folder: &Path, queries: &[&str]) -> Vec<String> {
    let mut python = must(python_with("duckdb==2.0.1"));
    python.current_dir(folder);
    // As text, since Python's client needs a further package for times with a zone.
    let prelude = "import duckdb\n\
        def rows(query):\n\
        \x20   result = duckdb.sql(query)\n\
        \x20   return [] if result is None else result.select('COLUMNS(*)::VARCHAR').fetchall()";
    ask(python, prelude, statement("-- DuckDB"), queries)
}

/// Has a forwarder put the table into MinIO.
fn store(folder: &Path) -> Server {
    let minio = Server::minio(folder);
    let flags = ["--parquet", "s3://logs/table", "--redact", "summer2026"];
    forward_demo(folder, &flags, |forward| _ = point_at_store(forward, &minio));
    minio
}

fn check(engine: impl FnOnce(&[&str]) -> Vec<String>) {
    assert_eq!(statements().count(), ANSWERS.len() + 3, "a query in the manual has no test");
    let mut queries = ANSWERS.map(|(start, _)| statement(start)).to_vec();
    queries.push(
        "SELECT count(*), count(CASE WHEN command_line LIKE '%summer2026%' THEN 1 END),
         count(CASE WHEN verified THEN 1 END) FROM records
         WHERE NOT pending AND (kind != 'syscall' OR ret IS NOT NULL)",
    );
    // The demo ends in this call.
    queries
        .push("SELECT DISTINCT comm FROM records WHERE syscall = 'finit_module' AND ret IS NULL");
    let answers = engine(&queries);
    for ((start, wanted), answer) in ANSWERS.iter().zip(&answers) {
        assert!(answer.contains(wanted), "{start}:\n{answer}");
    }
    let violations = DEMO.count(&["--kind", "violation"]);
    let weak = answers[4].lines().map(|row| must(row.split('|').nth(3).unwrap().parse::<u64>()));
    assert_eq!(weak.sum::<u64>(), violations);
    let records = DEMO.count(&["--where", "kind != syscall or ret"]);
    assert_eq!(answers[5], format!("{records}|0|{records}"));
    assert!(answers[6].contains("insmod"), "{}", answers[6]);
}

#[test]
fn duckdb_answers_the_manuals_queries() {
    let folder = scratch("export");
    for _ in 0..2 {
        DEMO.hkctl(&["export", "--redact", "summer2026"])
            .arg("--parquet")
            .arg(folder.join("table"))
            .ok();
    }
    check(|queries| duckdb(&folder, queries));
}

#[test]
fn duckdb_answers_them_on_a_forwarders_table() {
    let folder = scratch("forwarded");
    forward_demo(&folder, &["--parquet", "table", "--redact", "summer2026"], |_| {});
    check(|queries| duckdb(&folder, queries));
}

#[test]
#[ignore = "slow"]
fn spark_answers_the_manuals_queries_over_an_s3_store() {
    must(tools::install(&[("default-jre-headless", "java")]));
    let (folder, mut python) = (scratch("spark"), must(python_with("pyspark==4.3.0")));
    let minio = store(&folder);
    point_at_store(&mut python, &minio).current_dir(folder).env("SPARK_LOCAL_IP", "127.0.0.1");
    // The last two keep it from looking for keys or a region anywhere else.
    let prelude = format!(
        "from pyspark.sql import SparkSession\n\
         spark = SparkSession.builder.master('local[1]').config(map={{\n\
         'spark.ui.enabled': 'false', 'spark.driver.extraClassPath': '{}/*',\n\
         'spark.hadoop.fs.s3a.endpoint': '{}', 'spark.hadoop.fs.s3a.path.style.access': 'true',\n\
         'spark.hadoop.fs.s3a.access.key': '{S3_KEY}', 'spark.hadoop.fs.s3a.secret.key': '{S3_SECRET}',\n\
         'spark.hadoop.fs.s3a.aws.credentials.provider': 'org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider',\n\
         'spark.hadoop.fs.s3a.endpoint.region': 'us-east-1'}}).getOrCreate()\n\
         rows = lambda query: spark.sql(query).collect()",
        spark_s3_libraries().display(),
        minio.url
    );
    check(|queries| ask(python, &prelude, statement("-- Spark"), queries));
}

#[test]
#[ignore = "slow"]
fn clickhouse_answers_the_manuals_queries_over_an_s3_store() {
    let (folder, mut python) = (scratch("clickhouse"), must(python_with("chdb==4.6.0")));
    let minio = store(&folder);
    point_at_store(&mut python, &minio).current_dir(folder);
    let view = statement("-- ClickHouse")
        .replace("https://minio.example.org", &minio.url)
        .replace("'KEY', 'SECRET'", &format!("'{S3_KEY}', '{S3_SECRET}'"));
    assert!(view.contains(&minio.url) && view.contains(S3_SECRET));
    let prelude = "import chdb.session\n\
        session = chdb.session.Session()\n\
        rows = lambda query: map(json.loads, str(session.query(query, 'JSONCompactEachRow')).splitlines())";
    check(|queries| ask(python, prelude, &view, queries));
}

//! Other people's programs and schemas, each installed into the cache on first use.

use std::fs;
use std::path::PathBuf;

use xtask::command::{Run, tool};
use xtask::{cache, files, root, tools};

use crate::must;

pub(crate) fn collector() -> PathBuf {
    let source = root().join("tests/system/collector");
    let inputs = ["main.go", "go.sum"].map(|name| must(files::read(&source.join(name))));
    let folder = cache::entry(&cache::name("collector", inputs), |folder| {
        tool("go").current_dir(&source).args(["build", "-o"]).arg(folder).read().map(drop)
    });
    must(folder).join("collector")
}

/// The folder of `litewitness` and `witnessctl`. Later releases need a newer Go.
pub(crate) fn litewitness() -> PathBuf {
    let packages =
        ["litewitness", "witnessctl"].map(|it| format!("filippo.io/torchwood/cmd/{it}@v0.6.1"));
    must(cache::entry(&cache::name("litewitness", &packages), |folder| {
        tool("go").env("GOBIN", folder).arg("install").args(&packages).read().map(drop)
    }))
}

pub(crate) fn minio() -> PathBuf {
    const PACKAGE: &str = "minio-server=2025.01.20.14.49.07";
    must(tools::conda_package(&cache::name("minio", PACKAGE), PACKAGE)).join("bin/minio")
}

/// A folder of the libraries through which Spark reads `s3a://`.
pub fn spark_s3_libraries() -> PathBuf {
    const ARTIFACTS: [&str; 3] = [
        "org.apache.hadoop:hadoop-aws:3.5.0",
        "software.amazon.awssdk:bundle:2.35.4",
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
    ];
    must(cache::entry(&cache::name("s3a", ARTIFACTS), |folder| {
        tools::install(&[("maven", "mvn")])?;
        ARTIFACTS.iter().try_for_each(|artifact| {
            let mut maven = tool("mvn");
            maven.args(["--batch-mode", "--quiet", "dependency:copy"]).current_dir(folder);
            maven.arg(format!("-Dartifact={artifact}")).arg("-DoutputDirectory=.").read().map(drop)
        })
    }))
}

/// Elastic's own table of the fields of that version of its Common Schema, as JSON.
pub fn ecs_fields(version: &str) -> PathBuf {
    let folder = cache::entry(&format!("ecs-{version}"), |folder| {
        tools::install(&[("npm", "npm")])?;
        let mut npm = tool("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", "."]);
        npm.arg(format!("@elastic/ecs@{version}")).current_dir(folder).read()?;
        let print = "JSON.stringify(require('@elastic/ecs').EcsFlat)";
        let fields = tool("node").current_dir(folder).args(["--print", print]).read()?;
        Ok(fs::write(folder.join("fields.json"), fields)?)
    });
    must(folder).join("fields.json")
}

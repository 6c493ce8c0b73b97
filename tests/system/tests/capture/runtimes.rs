//! Containers of real runtimes.

use std::sync::LazyLock;

use hk_system_tests::{Host, Record};

use crate::day::Day;
use crate::{record, records};

static PODMAN: LazyLock<Day> = LazyLock::new(|| play("podman", "rootful_podman rootless_podman"));
static DOCKER: LazyLock<Day> = LazyLock::new(|| play("docker", "real_docker kubernetes nested"));

fn play(name: &str, steps: &'static str) -> Day {
    let host = Host::new(name).cpus(2).packages("busybox-static crun docker.io podman uidmap");
    // The runtimes make millions of these.
    let host = host
        .settings("capture.exclude_calls = ['futex', 'nanosleep', 'epoll_pwait', 'sched_yield']");
    Day::play_only(host, include_str!("runtimes.sh"), ["image"].into_iter().chain(steps.split(' ')))
}

/// The container's id, which the step prints last, and the step's records.
#[track_caller]
fn step(name: &str) -> (&'static str, &'static [Record]) {
    let (output, log) = if name.ends_with("podman") { &PODMAN } else { &DOCKER }.step(name);
    (output.lines().last().unwrap_or_default(), log)
}

#[test]
#[ignore = "slow"]
fn podman_gives_the_id_the_name_the_image_and_the_users() {
    let (id, log) = step("rootful_podman");
    let image = "localhost/shop:1";
    let open = record!(log, "resolved": "/srv/volume/podman", "created": true, "container_name": "till", "image": image, "user": "web", "host_user": "alice");
    record!(log, "argv": ["touch", "/data/podman"], "container": open["container"], "container_name": "till");
    record!(log, "comm": "touch", "container": id, "container_name": "stall");
    assert!(records!(log, "comm": "conmon").iter().all(|record| record["container"].is_null()));
}

#[test]
#[ignore = "slow"]
fn a_rootless_container_has_them_too_and_no_path_that_passes_for_the_hosts() {
    let (id, log) = step("rootless_podman");
    record!(log, "resolved": "/srv/volume/rootless", "created": true, "container": id, "container_name": "own", "image": "localhost/shop:2", "uid": 1000, "user": "root", "host_user": "alice");
    let open = records!(log, "container": id, "comm": "touch", "created": true)[1];
    let file = open["resolved"].as_str().unwrap_or(open.text("path"));
    assert!(file.starts_with("/home/alice/.local/") && file.ends_with("/tmp/rootless"), "{file}");
    assert!(records!(log, "comm": "podman").iter().all(|record| record["container"].is_null()));
}

#[test]
#[ignore = "slow"]
fn docker_gives_the_id_the_name_and_the_image() {
    let (id, log) = step("real_docker");
    record!(log, "resolved": "/srv/volume/docker", "created": true, "container": id, "container_name": "counter", "image": "shop:3");
    let open = records!(log, "container": id, "comm": "touch", "created": true)[1];
    assert!(
        open.text("path").ends_with("/merged/tmp/docker")
            && open.text("resolved").ends_with("/diff/tmp/docker"),
        "{open:?}"
    );
}

#[test]
#[ignore = "slow"]
fn a_nested_container_is_the_innermost() {
    let (id, log) = step("nested");
    record!(log, "resolved": "/srv/volume/inner", "created": true, "container": id, "container_name": "inner", "image": "localhost/shop:4");
    record!(log, "resolved": "/srv/volume/outer", "created": true, "container_name": "outer");
}

#[test]
#[ignore = "slow"]
fn a_pod_and_its_namespace_come_from_the_bundle() {
    let (_, log) = step("kubernetes");
    record!(log, "comm": "touch", "created": true, "container": "task", "container_name": "web", "image": "shop:5", "pod": "shop-0", "namespace": "sales");
}

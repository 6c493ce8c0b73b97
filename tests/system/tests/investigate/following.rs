//! A follower outlasts its host.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use hk_system_tests::{Host, must};

#[test]
#[ignore = "slow"]
fn a_follower_waits_for_a_host_that_reboots_and_repeats_nothing() {
    let port = must(TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr())).port();
    let host = Host::new("following").with(|machine| machine.admin_port = Some(port));
    let first = host.boot();
    host.wait_until_listening(&first);
    let mut command = host.hkctl_live(&first, &["log", "--follow", "--format", "raw"]).0;
    let mut follower = must(command.stdout(Stdio::piped()).spawn());
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    first.sh("echo before >>/var/log/app.log");
    assert_eq!(must(lines.next().unwrap()), "before");
    first.power_off();

    let second = host.boot();
    second.sh("echo after >>/var/log/app.log");
    let next = lines.next();
    must(follower.kill().and(follower.wait()));
    assert_eq!(must(next.unwrap()), "after");
}

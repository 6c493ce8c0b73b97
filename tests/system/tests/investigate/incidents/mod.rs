//! Break-ins amid load, and an ordinary day, on one kind of server. The demo is the third break-in.

use std::sync::LazyLock;

use hk_system_tests::Host;

const PACKAGES: &str = "apt busybox-static cron curl libc-bin logrotate nginx-light \
                        openssh-client openssh-server php8.2-fpm runc sudo";

fn play(name: &str, script: &str) -> Host {
    let host = Host::new(name).packages(PACKAGES).settings("[capture]\nexclude_users = [2000]");
    host.run(&[include_str!("server.sh"), script].concat());
    host
}

static SERVICE: LazyLock<Host> = LazyLock::new(|| play("service", include_str!("service.sh")));
static CONTAINER: LazyLock<Host> =
    LazyLock::new(|| play("container", include_str!("container.sh")));
static ORDINARY_DAY: LazyLock<Host> =
    LazyLock::new(|| play("ordinary-day", include_str!("ordinary-day.sh")));

#[test]
fn the_service_is_broken_into() {
    assert!(SERVICE.count(&["--path", "/etc/cron.d/kworker"]) > 0);
}

#[test]
fn the_container_is_broken_out_of() {
    assert!(CONTAINER.count(&["--path", "/var/tmp/processes"]) > 0);
}

#[test]
fn the_day_passes() {
    assert!(ORDINARY_DAY.count(&["--path", "/run/nightly"]) > 0);
}

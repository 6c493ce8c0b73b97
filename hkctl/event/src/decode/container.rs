//! Where a thread runs: its cgroup, its systemd unit and its container.

use hk_record::Thread;

use crate::{Bytes, Process};

/// The container's id or name, if a runtime has put one in this component of a cgroup's path.
fn in_step(step: &[u8]) -> Option<&[u8]> {
    let words = || step.split(|byte| b"-.:".contains(byte));
    let is_id = |word: &&[u8]| word.len() == 64 && word.iter().all(u8::is_ascii_hexdigit);
    let between = |start: &[u8], end: &[u8]| step.strip_prefix(start)?.strip_suffix(end);
    // Podman and CRI-O name the scope of a container's monitor after the container too.
    let id = words().find(is_id).filter(|_| words().all(|word| word != b"conmon"));
    id.or(between(b"lxc.payload.", b""))
        .or(between(b"machine-", b".scope"))
        .or(between(b"systemd-nspawn@", b".service"))
}

/// The containers in a cgroup's path, from the outermost to the innermost.
fn containers(cgroup: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    cgroup.split(|&byte| byte == b'/').filter_map(in_step)
}

/// A cgroup's systemd unit. As in journald, it is the first component that is not a slice.
fn unit(cgroup: &[u8]) -> Option<&[u8]> {
    let step =
        cgroup.split(|&byte| byte == b'/').skip(1).find(|step| !step.ends_with(b".slice"))?;
    let endings = [".service", ".scope", ".socket", ".mount", ".swap"];
    endings.iter().any(|ending| step.ends_with(ending.as_bytes())).then_some(step)
}

/// Sets a process's cgroup, unit and container. `process.user` must have the host's name for it.
pub(crate) fn fill(process: &mut Process, thread: &Thread<'_>) {
    let fact = |key: &str| {
        let mut facts = thread.container.split(|&byte| byte == 0);
        facts.find_map(|fact| fact.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
    };
    let cgroups = || thread.cgroup.split(|&byte| byte == b'\n').filter(|path| path.len() > 1);
    // Backwards, so that the unified hierarchy wins a tie.
    let cgroup = cgroups().rev().max_by_key(|path| containers(path).count()).unwrap_or_default();
    process.cgroup = (!cgroup.is_empty()).then(|| cgroup.into());
    process.unit = cgroups().find_map(unit).map(Bytes::from);

    // A container need not have a cgroup, and one that is nested in it need not have a known runtime.
    let innermost = containers(cgroup).next_back();
    let is_outer =
        |id: &&[u8]| innermost != Some(id) && containers(cgroup).any(|other| other == *id);
    let id = fact("id").filter(|id| !is_outer(id));
    if id.is_some() {
        [process.container_name, process.image, process.pod, process.namespace] =
            ["name", "image", "pod", "namespace"].map(|key| fact(key).map(Bytes::from));
    }
    // A container that shares the host's pid namespace still has its own root and accounts.
    let has_own_system = process.root.is_some() && fact("user").is_some();
    let namespace = || match (thread.pid_namespace, process.mount_namespace) {
        (0, Some(inode)) if has_own_system => Some(format!("mnt:[{inode}]")),
        (0, _) => None,
        (inode, _) => Some(format!("pid:[{inode}]")),
    };
    process.container =
        id.or(innermost).map(Bytes::from).or_else(|| Some(namespace()?.as_bytes().into()));
    if let Some(name) = fact("user").filter(|_| process.container.is_some()) {
        let own = (!name.is_empty()).then(|| Bytes::from(name));
        process.host_user = process.user.take().filter(|hosts| Some(hosts) != own.as_ref());
        process.user = own;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(cgroup: &str, container: &str, pid_namespace: u32) -> Process {
        let mut process = Process { user: Some(b"alice"[..].into()), ..Process::default() };
        let (cgroup, container) = (cgroup.as_bytes(), container.as_bytes());
        fill(&mut process, &Thread { cgroup, container, pid_namespace, ..Thread::default() });
        process
    }

    fn text(field: &Option<Bytes>) -> Option<&str> {
        field.as_deref().map(|bytes| str::from_utf8(bytes).unwrap())
    }

    #[test]
    fn a_container_is_known_by_its_runtimes_id_or_else_by_its_namespace() {
        let [id, outer] = ["0123456789abcdef".repeat(4), "a".repeat(64)];
        for (cgroup, namespace, expected) in [
            (format!("/system.slice/docker-{id}.scope"), 7, Some(&*id)),
            (format!("/kubepods/burstable/pod12/{id}"), 0, Some(&id)),
            (
                format!("/docker/{outer}/kubepods/cri-containerd-{id}.scope/init.scope"),
                0,
                Some(&id),
            ),
            (format!("/system.slice/containerd.service\n/docker/{id}"), 0, Some(&id)),
            (format!("/machine.slice/libpod-conmon-{id}.scope"), 0, None),
            (format!("/docker/{outer}/lxc.payload.web/init.scope"), 7, Some("web")),
            ("/user.slice".into(), 7, Some("pid:[7]")),
            ("/system.slice/ssh.service".into(), 0, None),
        ] {
            assert_eq!(text(&described(&cgroup, "", namespace).container), expected);
        }
    }

    #[test]
    fn one_with_the_hosts_process_ids_is_known_by_its_mounts_root_and_accounts() {
        let container = |mount_namespace, root: Option<&[u8]>, container: &[u8]| {
            let root = root.map(Bytes::from);
            let mut process = Process { mount_namespace, root, ..Process::default() };
            fill(&mut process, &Thread { container, ..Thread::default() });
            process.container
        };
        assert_eq!(text(&container(Some(9), Some(b"/box"), b"user=root\0")), Some("mnt:[9]"));
        assert_eq!(container(None, Some(b"/box"), b"user=root\0"), None);
        assert_eq!(container(Some(9), None, b"user=root\0"), None);
        assert_eq!(container(Some(9), Some(b"/box"), b""), None);
    }

    #[test]
    fn a_runtimes_names_go_only_with_its_own_container() {
        let [id, inner] = ["a", "b"].map(|digit| digit.repeat(64));
        let facts = format!("id={id}\0name=web\0user=root\0");
        for (cgroup, container, name) in [
            ("/".into(), &id, Some("web")),
            (format!("/docker/{inner}"), &id, Some("web")),
            (format!("/docker/{id}/{inner}"), &inner, None),
        ] {
            let process = described(&cgroup, &facts, 7);
            assert_eq!(text(&process.container), Some(&**container));
            assert_eq!(text(&process.container_name), name);
            assert_eq!(
                [&process.user, &process.host_user].map(text),
                [Some("root"), Some("alice")]
            );
        }
        assert_eq!(text(&described("/", "user=root\0", 0).user), Some("alice"));
    }

    #[test]
    fn a_unit_cannot_pose_as_another_by_its_own_cgroups() {
        let unit = |cgroup| described(cgroup, "", 0).unit;
        let own = unit("/user.slice/user-7.slice/user@7.service/system.slice/ssh.service");
        assert_eq!(text(&own), Some("user@7.service"));
        assert_eq!(text(&unit("/\n/system.slice/cron.service")), Some("cron.service"));
        assert_eq!(unit("/docker/cron.service"), None);
    }
}

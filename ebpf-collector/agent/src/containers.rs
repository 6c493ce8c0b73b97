//! What a thread's container runtime knows of it, from the runtime's own files.
//!
//! Each container has a supervisor among its ancestors: `conmon` for Podman and CRI-O, and a shim
//! for containerd and Docker. The nearest one leads to the OCI bundle, in whatever folder and
//! inside whatever other container the runtime keeps that.

use std::ffi::OsStr;
use std::iter::successors;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hk_record::collector::parsing::{Container, MAX_CONTAINER_USERS, User};
use serde_json::Value;
use zerocopy::IntoBytes;

use crate::accounts;
use crate::processes::{Processes, Root};

const MAX_ANCESTORS: usize = 64;
/// Each fact's key, its longest value, and where the runtimes have it among the annotations of a
/// bundle or the labels of a container. The first that is there counts.
const FACTS: [(&str, usize, &[&str]); 5] = [
    ("id", 128, &[]),
    (
        "name",
        128,
        &["io.kubernetes.cri.container-name", "io.kubernetes.container.name", "nerdctl/name"],
    ),
    ("image", 255, &["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"]),
    ("pod", 253, &["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"]),
    ("namespace", 63, &["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"]),
];

#[derive(Default)]
struct Metadata {
    /// The id, the name and the image, as the runtime itself has them.
    own: [Value; 3],
    annotations: Value,
    labels: Value,
}

impl Metadata {
    /// As `hk_record::Thread::container` has them.
    fn facts(&self) -> String {
        let fact = |(index, (key, most, names)): (usize, &(&str, usize, &[&str]))| {
            let noted = names.iter().flat_map(|name| [&self.annotations[name], &self.labels[name]]);
            let mut values = noted.chain(self.own.get(index)).filter_map(Value::as_str);
            let value = values.find(|value| !value.is_empty())?.split('\0').next()?;
            Some(format!("{key}={}\0", &value[..value.floor_char_boundary(*most)]))
        };
        FACTS.iter().enumerate().filter_map(fact).collect()
    }
}

fn json(root: &Root<'_>, name: impl AsRef<OsStr>) -> Value {
    root.read(name).and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
}

/// The word that follows one of these flags.
fn value_of<'a>(command: &'a [u8], flags: &[&str]) -> Option<&'a OsStr> {
    let mut words = command.split(|&byte| byte == 0);
    words.find(|word| flags.iter().any(|flag| flag.as_bytes() == *word))?;
    words.next().map(OsStr::from_bytes)
}

/// The bundle is `ID/userdata` in a folder of containers, which also has their list.
fn from_conmon(processes: &Processes, pid: u32) -> Option<Metadata> {
    let (command, root) = (processes.read(pid, "cmdline")?, processes.root(pid)?);
    let id = value_of(&command, &["-c", "--cid"])?.to_str()?;
    let name = value_of(&command, &["-n", "--name"]).and_then(OsStr::to_str);
    let bundle = Path::new(value_of(&command, &["-b", "--bundle"])?);
    let image =
        ["../../volatile-containers.json", "../../containers.json"].iter().find_map(|list| {
            let list = json(&root, bundle.join(list));
            let container = list.as_array()?.iter().find(|container| container["id"] == id)?;
            let mut metadata: Value = serde_json::from_str(container["metadata"].as_str()?).ok()?;
            metadata.get_mut("image-name").map(Value::take)
        });
    let annotations = json(&root, bundle.join("config.json"))["annotations"].clone();
    Some(Metadata { own: [id.into(), name.into(), image.into()], annotations, labels: Value::Null })
}

/// A shim works in its first container's bundle. Those of the same pod lie beside that, under the
/// ids that their cgroups have.
fn from_shim(processes: &Processes, pid: u32, cgroups: &str) -> Option<Metadata> {
    let (command, bundles) =
        (processes.read(pid, "cmdline")?, processes.above_working_folder(pid)?);
    let in_cgroups =
        cgroups.rsplit(['/', '-', '.', ':', '\n']).filter(|word| word.len() == 64).take(8);
    let mut ids = in_cgroups.chain(value_of(&command, &["-id"]).and_then(OsStr::to_str));
    let (id, bundle) = ids.find_map(|id| {
        Some((id, json(&bundles, format!("{id}/config.json"))))
            .filter(|(_, bundle)| bundle.is_object())
    })?;
    // Docker has the rest in the folder from which it mounts the container's /etc/hostname.
    let sources = bundle["mounts"].as_array().into_iter().flatten();
    let folders = sources.filter_map(|mount| Path::new(mount["source"].as_str()?).parent());
    let folder = folders.filter_map(Path::parent).find(|all| all.ends_with("containers"));
    let docker = folder
        .zip(processes.root(pid))
        .map(|(all, root)| json(&root, all.join(id).join("config.v2.json")));
    let docker = docker.unwrap_or_default();
    let name = docker["Name"].as_str().map(|name| name.trim_start_matches('/'));
    Some(Metadata {
        own: [id.into(), name.into(), docker["Config"]["Image"].clone()],
        annotations: bundle["annotations"].clone(),
        labels: docker["Config"]["Labels"].clone(),
    })
}

fn metadata(processes: &Processes, tid: u32) -> Option<Metadata> {
    let ancestors = successors(processes.parent(tid), |&pid| processes.parent(pid));
    // A supervisor's own helpers are in its mount namespace, and not yet in the container.
    let own = processes.mount_namespace(tid)?;
    let mut outside =
        ancestors.take(MAX_ANCESTORS).filter(|&pid| processes.mount_namespace(pid) != Some(own));
    outside.find_map(|pid| match processes.read(pid, "comm")?.as_slice() {
        b"conmon\n" => from_conmon(processes, pid),
        b"containerd-shim\n" => {
            from_shim(processes, pid, &String::from_utf8_lossy(&processes.read(tid, "cgroup")?))
        }
        _ => None,
    })
}

/// Gives the users the ids that the host knows them by, from the lines of a `uid_map`.
fn on_host(users: &[User], map: &str) -> Vec<User> {
    let numbers =
        Vec::from_iter(map.split_whitespace().filter_map(|word| word.parse::<u32>().ok()));
    let translate = |user: &User| {
        numbers.as_chunks().0.iter().find_map(|&[inside, outside, count]| {
            let index = user.uid.checked_sub(inside).filter(|&index| index < count)?;
            Some(User { uid: outside.checked_add(index)?, ..*user })
        })
    };
    let mut users = Vec::from_iter(users.iter().filter_map(translate).take(MAX_CONTAINER_USERS));
    users.sort_by_key(|user| user.uid);
    users
}

/// The answer to `Format::Container`.
pub fn describe(processes: &Processes, tid: u32) -> Option<Vec<u8>> {
    let metadata = metadata(processes, tid);
    let [own, hosts] = [tid, 1].map(|pid| processes.root(pid)?.open("/etc/passwd"));
    let identity = |file: &Option<std::fs::File>| {
        file.as_ref()?.metadata().ok().map(|facts| (facts.dev(), facts.ino()))
    };
    // An image need not have the file, and then its users have no names.
    let has_accounts = identity(&own) != identity(&hosts) && (own.is_some() || metadata.is_some());
    if metadata.is_none() && !has_accounts {
        return None;
    }
    let users = own.filter(|_| has_accounts).as_ref().map(accounts::read).unwrap_or_default();
    let users = on_host(&users, &String::from_utf8_lossy(&processes.read(tid, "uid_map")?));
    let mut container =
        Container { has_accounts: has_accounts.into(), facts_len: 0, facts: [0; _] };
    let facts = metadata.unwrap_or_default().facts();
    container.facts_len = crate::setup::fill(&mut container.facts, facts.as_bytes()).ok()?;
    Some([container.as_bytes(), users.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_kubernetes_noted_comes_before_the_runtimes_own_name() {
        let metadata = Metadata {
            own: ["1f".into(), "k8s_web_shop-0".into(), "nginx:1".into()],
            annotations: json!({"io.kubernetes.cri.container-name": "web\0id=2", "io.kubernetes.pod.name": 7}),
            labels: json!({"io.kubernetes.pod.name": "shop-0", "io.kubernetes.pod.namespace": ""}),
        };
        assert_eq!(metadata.facts(), "id=1f\0name=web\0image=nginx:1\0pod=shop-0\0");
    }

    #[test]
    fn the_longest_facts_fit() {
        let long = Value::from("é".repeat(300));
        let names = FACTS.iter().flat_map(|(_, _, names)| *names);
        let annotations = names.map(|&name| (name, long.clone())).collect();
        let own = [long, Value::Null, Value::Null];
        let facts = Metadata { own, annotations, ..Metadata::default() }.facts();
        let container = <Container as zerocopy::FromZeros>::new_zeroed();
        assert!((800..=container.facts.len()).contains(&facts.len()));
    }

    #[test]
    fn a_containers_users_get_the_hosts_ids() {
        let users = [0, 33, 70_000].map(|uid| User { uid, name: [0; _] });
        let mapped = on_host(&users, "   0  200000  1\n   1  100000  65536\n");
        assert_eq!(Vec::from_iter(mapped.iter().map(|user| user.uid)), [100_032, 200_000]);
    }
}

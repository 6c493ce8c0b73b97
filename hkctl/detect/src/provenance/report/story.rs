//! An incident in words: its alerts, the files that it changed, its accounts, and what it sent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use hk_event::Field;
use hk_event::text::escaped;

use super::describe::what;
use super::html::{Row, escape, number, remark, table};
use super::incident::{Incident, remote_origin};
use crate::provenance::Graph;
use crate::provenance::graph::{Edge, Entity, NodeId, Relation, amount, clipped, time, word};
use crate::provenance::steps::{Importance, importance, is_implied};
use crate::provenance::trace::is_routine;
use crate::sigma::{Alert, Level};

const MAX_ENTRIES: usize = 150;
const MAX_ROWS: usize = 1000;
const MAX_FILES_NAMED: usize = 6;
/// How far data is followed back from a send, through pipes and files that the incident made.
const MAX_HOPS: usize = 6;
const ACCOUNT_FILES: [&str; 6] = [
    "/etc/passwd",
    "/etc/shadow",
    "/etc/group",
    "/etc/sudoers",
    "/etc/sudoers.d/",
    "/authorized_keys",
];

fn clock(nanos: i64) -> String {
    time(nanos)[11..19].into()
}

pub fn heading(graph: &Graph, incident: &Incident) -> String {
    let level = incident.level();
    let tasks = || incident.origins.iter().filter_map(|&id| Some((id, graph.nodes[id].task()?)));
    let way_in = match (tasks().find_map(|(_, task)| task.login.as_ref()), tasks().next()) {
        (Some(login), _) => format!("the login of {login}"),
        (_, Some((id, task))) => match remote_origin(graph, id).flatten() {
            Some(address) => format!("requests from {address} to {}", word(&task.process.comm)),
            None => format!("{}: {}", task.name(), clipped(task.command(), 80)),
        },
        (None, None) => "the recorder's own records".into(),
    };
    let count = |level: &Level| {
        let count = incident.alerts.iter().filter(|(alert, _)| alert.rule.level == *level).count();
        (count > 0).then(|| format!("{} {}", number(count as u64), level.name()))
    };
    let counts = Level::ALL.iter().rev().filter_map(count).collect::<Vec<_>>().join(", ");
    let [first, last] = [incident.alerts.first(), incident.alerts.last()]
        .map(|end| end.map_or(0, |(alert, _)| alert.event.time));
    let container = incident.alerts.iter().find_map(|(alert, _)| {
        alert.event.get(Field::ContainerName).or(alert.event.get(Field::Container))
    });
    let container =
        container.map(|name| format!(" In the container {}.", clipped(word(&name.to_bytes()), 24)));
    let title = if level >= Level::High {
        "An incident, through"
    } else {
        "Nothing grave. The most notable is"
    };
    format!(
        "<div class=\"headline {}\"><h2>{title} {}</h2><p>{} to {}. Alerts: {counts}.{}</p></div>\n",
        level.name(),
        escape(&way_in),
        time(first),
        time(last),
        escape(&container.unwrap_or_default()),
    )
}

/// Lists the alerts. A record comes once, under its most severe rule, and a process's repeats of a
/// rule share an entry.
pub fn alerts(incident: &Incident) -> String {
    let mut entries = Vec::<(&Alert, Vec<&Alert>)>::new();
    let mut places = BTreeMap::new();
    for same_record in incident.alerts.chunk_by(|(a, _), (b, _)| a.event.cursor == b.event.cursor) {
        let mut all: Vec<_> = same_record.iter().map(|&(alert, _)| alert).collect();
        all.sort_by_key(|alert| Reverse(alert.rule.level));
        let place = *places
            .entry((
                &all[0].rule.title,
                all[0].event.boot,
                all[0].event.pid(),
                all[0].event.pid().is_none().then_some(entries.len()),
            ))
            .or_insert(entries.len());
        match entries.get_mut(place) {
            Some((first, others))
                if what(first) == what(all[0]) || others.len() > MAX_FILES_NAMED =>
            {
                others.extend(all)
            }
            _ => entries.push((all[0], all[1..].to_vec())),
        }
    }
    let mut by_level: Vec<_> = (0..entries.len()).collect();
    by_level.sort_by_key(|&index| Reverse(entries[index].0.rule.level));
    let shown: BTreeSet<_> = by_level.into_iter().take(MAX_ENTRIES).collect();

    let mut out = String::from("<ol class=\"story\">\n");
    for (alert, others) in shown.iter().map(|&index| &entries[index]) {
        let (rule, level) = (alert.rule, alert.rule.level.name());
        let mut seen = BTreeSet::from([&rule.title]);
        let also = others.iter().map(|other| &other.rule.title).filter(|title| seen.insert(title));
        let also: Vec<_> = also.map(|title| format!("Also: {title}")).collect();
        let annotations =
            [level.into()].into_iter().chain(rule.techniques()).chain(alert.counts()).chain(also);
        let command = alert.event.text(Field::CommandLine).map(escaped).unwrap_or_default();
        let hint = format!(
            "{}\n{}\n{}",
            rule.description.as_deref().unwrap_or_default(),
            clipped(command, 1000),
            alert.parents()
        );
        _ = writeln!(
            out,
            "<li class=\"row {level}\" title=\"{}\"><time>{}</time><b>{}</b><code>{}</code><small>{}</small></li>",
            hint.lines().map(escape).collect::<Vec<_>>().join("&#10;"),
            clock(alert.event.time),
            escape(&rule.title),
            escape(&clipped(what(alert), 300)),
            escape(&annotations.collect::<Vec<_>>().join(" · ")),
        );
    }
    let left_out = entries.len() - shown.len();
    let more = format!(
        "{} lesser alerts are left out. hkctl detect has them all.",
        number(left_out as u64)
    );
    out + "</ol>" + &if left_out > 0 { remark(&more) } else { String::new() }
}

/// The edges on which the incident's members acted, in time order.
pub fn actions<'g>(graph: &'g Graph, incident: &Incident) -> Vec<&'g Edge> {
    let edges = incident.members.iter().flat_map(|&id| {
        graph.inputs(id).chain(graph.outputs(id)).filter(move |(_, edge)| edge.roles().0 == id)
    });
    let mut edges: Vec<_> =
        edges.map(|(_, edge)| edge).filter(|edge| !is_implied(graph, edge)).collect();
    edges.sort_by_key(|edge| edge.stamp.moment);
    edges
}

/// Each file that stayed changed, with the edges that changed it.
fn changed<'g>(graph: &'g Graph, incident: &Incident) -> Vec<(&'g [u8], Vec<&'g Edge>)> {
    let (mut files, mut places) = (Vec::<(&[u8], Vec<&Edge>)>::new(), BTreeMap::new());
    for edge in actions(graph, incident)
        .into_iter()
        .filter(|edge| !edge.relation.is_input() && importance(graph, edge) != Importance::Plumbing)
    {
        let Some(path) = graph.nodes[edge.to].path() else { continue };
        let place = *places.entry(path).or_insert(files.len());
        if place == files.len() {
            files.push((path, Vec::new()));
        }
        files[place].1.push(edge);
    }
    files
}

/// Joins up to `limit` distinct texts with commas, and counts the rest.
fn listed(texts: impl Iterator<Item = String>, limit: usize) -> String {
    let mut seen = BTreeSet::new();
    let all: Vec<_> = texts.filter(|text| seen.insert(text.clone())).collect();
    let more = (all.len() > limit).then(|| format!(" and {} more", all.len() - limit));
    all[..limit.min(all.len())].join(", ") + &more.unwrap_or_default()
}

fn warning(edges: &[&Edge]) -> &'static str {
    edges.iter().map(|edge| edge.stamp.warning()).max().unwrap_or_default()
}

fn actors(graph: &Graph, edges: &[&Edge]) -> String {
    listed(edges.iter().map(|edge| graph.nodes[edge.roles().0].name()), 3)
}

fn verbs(edges: &[&Edge]) -> String {
    listed(
        edges.iter().map(|edge| {
            if edge.relation == Relation::Changed { "attributes" } else { edge.relation.arrow() }
                .into()
        }),
        5,
    )
}

pub fn files(graph: &Graph, incident: &Incident) -> String {
    let files = changed(graph, incident);
    let rows = files.iter().take(MAX_ROWS).map(|(path, edges)| {
        let file = format!("{}{}", warning(edges), word(path));
        Row {
            class: "app",
            cells: vec![clock(edges[0].stamp.time), file, verbs(edges), actors(graph, edges)],
        }
    });
    table(&["UTC", "File", "Change", "By"], rows, files.len().saturating_sub(MAX_ROWS) as u64)
}

pub fn accounts(graph: &Graph, incident: &Incident) -> String {
    let mut rows = Vec::new();
    let mut users = BTreeSet::new();
    for node in incident.members.iter().map(|&id| &graph.nodes[id]) {
        let Some(task) = node.task() else { continue };
        if users.insert(task.user()) && task.process.uid == task.process.euid {
            rows.push((node.stamp, format!("{} ran as {}", task.name(), task.user())));
        }
        let annotations = task.annotations.iter().filter(|annotation| annotation.is_login);
        rows.extend(
            annotations.map(|annotation| {
                (annotation.stamp, format!("{} {}", task.name(), annotation.text))
            }),
        );
    }
    let is_of_accounts = |path: &[u8]| {
        ACCOUNT_FILES
            .map(str::as_bytes)
            .iter()
            .any(|name| path.ends_with(name) || (name.ends_with(b"/") && path.starts_with(name)))
    };
    for (path, edges) in
        changed(graph, incident).into_iter().filter(|(path, _)| is_of_accounts(path))
    {
        rows.push((edges[0].stamp, format!("{} changed {}", actors(graph, &edges), word(path))));
    }
    rows.sort_by_key(|(stamp, _)| stamp.moment);
    let shown = rows.iter().take(MAX_ROWS).map(|(stamp, text)| Row {
        class: "auth",
        cells: vec![clock(stamp.time), format!("{}{text}", stamp.warning())],
    });
    table(&["UTC", "What"], shown, rows.len().saturating_sub(MAX_ROWS) as u64)
}

pub fn sent(graph: &Graph, incident: &Incident) -> String {
    let mut peers = BTreeMap::<_, Vec<&Edge>>::new();
    for edge in actions(graph, incident) {
        let (Some(peer), Relation::Sent | Relation::Connected | Relation::Attempted) =
            (edge.peer, edge.relation)
        else {
            continue;
        };
        let is_called = graph.inputs(edge.to).any(|(_, call)| {
            matches!(call.relation, Relation::Connected | Relation::Attempted)
                && call.peer == Some(peer)
        });
        let is_reply = !is_called
            && graph.outputs(edge.to).any(|(_, other)| other.relation == Relation::Accepted);
        peers
            .entry(if is_reply { format!("replies to {}", peer.ip()) } else { peer.to_string() })
            .or_default()
            .push(edge);
    }
    // sshd connects UDP sockets to learn its own addresses, and reads its keys before it replies.
    let is_by_login = |edge: &Edge| {
        let login = |id: NodeId| graph.nodes[id].task().is_some_and(|task| task.login.is_some());
        let task = graph.nodes[edge.from].task();
        login(edge.from)
            || task.is_some_and(|task| task.commands.is_empty() && task.parent.is_some_and(login))
    };
    peers.retain(|_, edges| edges.iter().any(|edge| edge.tally.bytes > 0 || !is_by_login(edge)));
    let mut peers: Vec<_> = peers.into_iter().collect();
    peers.sort_by_key(|(_, edges)| edges[0].stamp.moment);
    let rows = peers.iter().take(MAX_ROWS).map(|(peer, edges)| {
        let bytes = edges.iter().fold(0, |sum, edge| edge.tally.bytes.saturating_add(sum));
        let sends =
            edges.iter().filter(|edge| edge.relation == Relation::Sent && !is_by_login(edge));
        let files = listed(
            sends.flat_map(|send| sources(graph, incident, send)).map(word),
            MAX_FILES_NAMED,
        );
        let peer = format!("{}{peer}", warning(edges));
        Row {
            class: "net",
            cells: vec![
                clock(edges[0].stamp.time),
                peer,
                amount(bytes),
                actors(graph, edges),
                files,
            ],
        }
    });
    table(
        &["UTC", "To", "Sent", "By", "After reading"],
        rows,
        peers.len().saturating_sub(MAX_ROWS) as u64,
    )
}

/// The files whose data may have been in a send, the nearest first. Only reads of bytes count.
fn sources<'g>(graph: &'g Graph, incident: &Incident, send: &Edge) -> Vec<&'g [u8]> {
    let (mut files, mut seen) = (Vec::new(), BTreeSet::from([send.from]));
    let mut front: Vec<(NodeId, _)> = vec![(send.from, send.last)];
    for _ in 0..MAX_HOPS {
        let inputs = front.iter().flat_map(|&(id, deadline)| {
            graph
                .inputs(id)
                .filter(move |(_, edge)| edge.stamp.moment <= deadline)
                .map(move |(_, edge)| (edge, deadline))
        });
        let is_flow = |edge: &Edge| match &graph.nodes[edge.from].entity {
            Entity::Task(_) => incident.members.contains(&edge.from) && edge.tally.bytes > 0,
            Entity::File(path) => edge.tally.bytes > 0 && !is_routine(path),
            Entity::Socket(_) => edge.relation == Relation::Received,
            _ => false,
        };
        let next = inputs.filter(|(edge, _)| is_flow(edge) && seen.insert(edge.from));
        front = next.map(|(edge, deadline)| (edge.from, deadline.min(edge.last))).collect();
        files.extend(
            front
                .iter()
                .filter_map(|&(id, _)| graph.nodes[id].path())
                .filter(|path| path.contains(&b'/')),
        );
    }
    files
}

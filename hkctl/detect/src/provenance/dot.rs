//! A trace as a Graphviz graph.

use std::fmt::Write;

use crate::provenance::Trace;
use crate::provenance::graph::{Edge, Entity, Relation};
use crate::provenance::steps::is_implied;

/// The width at which labels wrap. Graphviz refuses very long strings.
const LINE_CHARS: usize = 60;

pub fn trace(trace: &Trace) -> String {
    let graph = trace.graph;
    let mut out = String::from(
        "digraph trace {\n  node [fontname=monospace, fontsize=10, style=filled];\n  \
         edge [fontname=monospace, fontsize=9];\n",
    );
    for id in trace.nodes() {
        let node = &graph.nodes[id];
        let mut lines = vec![format!("{}{}", node.stamp.warning(), graph.full_name(node))];
        let (shape, colour) = match &node.entity {
            Entity::Task(task) => {
                lines.push(format!("{}: {}", task.user(), task.command()));
                lines.extend(task.login.as_ref().map(|login| format!("login: {login}")));
                let annotations =
                    [trace.annotations(id, true), trace.annotations(id, false)].concat();
                let mut annotations: Vec<_> =
                    annotations.into_iter().filter(|annotation| !annotation.is_auth).collect();
                annotations.sort_by_key(|annotation| annotation.stamp.moment);
                annotations.dedup_by_key(|annotation| annotation.stamp.moment);
                lines
                    .extend(annotations.iter().map(|n| format!("{}{}", n.stamp.warning(), n.text)));
                ("box", if task.login.is_some() { "#fde9b8" } else { "#e8edf5" })
            }
            Entity::File(_) => ("note", "#e3f3e6"),
            Entity::Connection { .. } | Entity::Socket(_) => ("hexagon", "#dcebff"),
            Entity::Kernel => ("octagon", "#f0e2fa"),
        };
        let mark =
            if trace.subjects.contains(&id) { ", color=\"#c62828\", penwidth=2.5" } else { "" };
        let label = label(&lines);
        _ = writeln!(out, "  n{id} [shape={shape}, fillcolor=\"{colour}\"{mark}, label={label}];");
    }
    let is_drawn = |edge: &&Edge| edge.relation == Relation::Served || !is_implied(graph, edge);
    for edge in trace.edges().map(|(edge, _)| edge).filter(is_drawn) {
        let label = format!("{}{}", edge.stamp.warning(), graph.arrow(edge));
        let style = if edge.relation.propagates() { "solid" } else { "dashed" };
        _ = writeln!(out, "  n{} -> n{} [style={style}, label=\"{label}\"];", edge.from, edge.to);
    }
    out + "}\n"
}

/// Quotes a label. Graphviz interprets backslashes and HTML entities even in a plain string.
fn label(lines: &[String]) -> String {
    let mut pieces = Vec::new();
    for line in lines {
        for piece in line.chars().collect::<Vec<_>>().chunks(LINE_CHARS) {
            let piece = String::from_iter(piece);
            let piece = piece.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            pieces.push(format!("\"{piece}\\l\""));
        }
    }
    pieces.join(" + ")
}

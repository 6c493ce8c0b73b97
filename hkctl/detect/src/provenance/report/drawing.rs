//! The report's two pictures, as SVG.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use hk_event::Kind;

use super::html::{escape, number, remark};
use super::layout::Layout;
use super::summary::Activity;
use crate::provenance::graph::{Edge, Node, NodeId, Relation, Thing, clipped};
use crate::provenance::text::{is_implied, time};
use crate::provenance::{Graph, Trace};

const MAX_NODES: usize = 80;
/// Of the files that one process deleted or changed, which could be hundreds.
const MAX_DEAD_ENDS: usize = 1;
const LABEL_CHARS: usize = 34;
const CHAR_WIDTH: f64 = 6.7;
const NODE_HEIGHT: f64 = 36.0;
const LAYER_HEIGHT: f64 = 68.0;
const MARGIN: f64 = 40.0;

/// All that goes one way between two things.
struct Arrow {
    ends: (usize, usize),
    words: Vec<&'static str>,
    warning: &'static str,
    is_start: bool,
}

pub fn graph(trace: &Trace) -> String {
    let mut edges: Vec<_> = trace.edges().filter(|edge| !is_implied(trace.graph, edge)).collect();
    let mut dead_ends = BTreeMap::new();
    edges.retain(|edge| {
        let is_dead_end = !edge.relation.carries_on() && !trace.subjects.contains(&edge.to);
        !is_dead_end
            || *dead_ends.entry(edge.from).and_modify(|n| *n += 1).or_insert(1) <= MAX_DEAD_ENDS
    });
    let shown = nearest(trace, &edges);
    let labels: Vec<_> =
        shown.iter().map(|&id| labels(trace.graph, &trace.graph.nodes[id])).collect();
    let chars =
        |lines: &[String; 2]| lines.iter().map(|l| l.chars().count().min(LABEL_CHARS)).max();
    let widths: Vec<_> =
        labels.iter().map(|l| chars(l).unwrap_or(0) as f64 * CHAR_WIDTH + 20.0).collect();
    let arrows = arrows(&shown, edges);
    let layout = Layout::new(&widths, &arrows.iter().map(|arrow| arrow.ends).collect::<Vec<_>>());

    let (width, height) = (layout.width + 2.0 * MARGIN, layout.layers as f64 * LAYER_HEIGHT - 24.0);
    // A wide graph shrinks only while it can be read, and then scrolls.
    let least = width * 0.7;
    let mut out = format!(
        "<div class=\"canvas\"><svg role=\"img\" aria-label=\"Provenance graph\" width=\"{width:.0}\" \
         style=\"min-width: {least:.0}px\" viewBox=\"-{MARGIN} -4 {width:.0} {height:.0}\"><marker id=\"tip\" viewBox=\"0 0 8 8\" \
         refX=\"7\" refY=\"4\" markerWidth=\"6\" markerHeight=\"6\" orient=\"auto\">\
         <path d=\"M0 0L8 4L0 8z\"/></marker>\n"
    );
    let (lines, words): (String, String) =
        arrows.iter().zip(&layout.routes).map(|(arrow, route)| line(&layout, arrow, route)).unzip();
    out.extend([lines, words]);
    for ((&id, [first, second]), place) in shown.iter().zip(labels).zip(&layout.places) {
        let node = &trace.graph.nodes[id];
        let (class, radius) = match &node.thing {
            Thing::Task(task) if task.login.is_some() => ("auth", 5),
            Thing::Task(_) => ("syscall", 5),
            Thing::File(_) => ("app", 0),
            Thing::Connection { .. } => ("net", 18),
            Thing::Kernel => ("system", 0),
        };
        let mark = if trace.subjects.contains(&id) { " subject" } else { "" };
        let (x, y, width) = (place.x, place.layer as f64 * LAYER_HEIGHT, place.width);
        let [short_first, short_second] =
            [&first, &second].map(|l| escape(&clipped(l.clone(), LABEL_CHARS)));
        let first_y = if second.is_empty() { 22 } else { 15 };
        _ = writeln!(
            out,
            "<g class=\"node {class}{mark}\" data-name=\"{}\" transform=\"translate({x:.0} {y:.0})\">\
             <title>{}\n{}</title><rect x=\"{:.0}\" width=\"{width:.0}\" height=\"{NODE_HEIGHT}\" rx=\"{radius}\"/>\
             <text y=\"{first_y}\">{short_first}</text><text y=\"29\" class=\"detail\">{short_second}</text></g>",
            escape(&node.name()),
            escape(&first),
            escape(&second),
            -width / 2.0,
        );
    }
    out.push_str("</svg></div>\n");
    let left_out = trace.nodes().len() - shown.len();
    if left_out > 0 {
        let left_out = number(left_out as u64);
        out += &remark(&format!("{left_out} more things are not drawn. hkctl trace has them all."));
    }
    out
}

/// The subjects and what lies closest to them, causes before effects, sorted by id.
fn nearest(trace: &Trace, edges: &[&Edge]) -> Vec<NodeId> {
    let mut found: Vec<_> = trace.subjects.iter().copied().take(MAX_NODES / 2).collect();
    let mut seen: BTreeSet<_> = found.iter().copied().collect();
    for backwards in [true, false, true] {
        let mut next = 0;
        while let Some(&node) = found.get(next).filter(|_| found.len() < MAX_NODES) {
            let ends =
                edges.iter().map(|e| if backwards { (e.to, e.from) } else { (e.from, e.to) });
            let new =
                ends.filter(|&(near, far)| near == node && seen.insert(far)).map(|(_, far)| far);
            let room = MAX_NODES - found.len();
            found.extend(new.take(room));
            next += 1;
        }
    }
    found.sort();
    found
}

fn labels(graph: &Graph, node: &Node) -> [String; 2] {
    let name = format!("{}{}", node.stamp.warning(), graph.full_name(node));
    match &node.thing {
        Thing::Task(task) => match &task.login {
            Some(login) => [name, format!("login: {login}")],
            None => [format!("{name} as {}", task.user()), task.command()],
        },
        _ => [name, String::new()],
    }
}

/// Starts come first, so that a parent is always above its child.
fn arrows(shown: &[NodeId], mut edges: Vec<&Edge>) -> Vec<Arrow> {
    edges.sort_by_key(|edge| (edge.relation != Relation::Started, edge.stamp.moment));
    let (mut arrows, mut by_ends) = (Vec::<Arrow>::new(), BTreeMap::new());
    for edge in edges {
        let (Ok(from), Ok(to)) = (shown.binary_search(&edge.from), shown.binary_search(&edge.to))
        else {
            continue;
        };
        let index = *by_ends.entry((from, to)).or_insert(arrows.len());
        if index == arrows.len() {
            let is_start = edge.relation == Relation::Started;
            arrows.push(Arrow { ends: (from, to), words: Vec::new(), warning: "", is_start });
        }
        arrows[index]
            .words
            .extend((edge.relation != Relation::Started).then(|| edge.relation.arrow()));
        arrows[index].warning = arrows[index].warning.max(edge.stamp.warning());
    }
    arrows
}

/// An arrow's path and its label.
fn line(layout: &Layout, arrow: &Arrow, route: &[usize]) -> (String, String) {
    let (mut path, mut label_at) = (String::new(), None);
    for (step, pair) in route.windows(2).enumerate() {
        let (from, to) = (layout.places[pair[0]], layout.places[pair[1]]);
        let is_down = from.layer < to.layer;
        let (top, bottom) = (|layer: usize| layer as f64 * LAYER_HEIGHT, NODE_HEIGHT);
        let y1 = top(from.layer) + if is_down { bottom } else { 0.0 };
        let y2 = top(to.layer) + if is_down { 0.0 } else { bottom };
        // Each end leans towards the other, so that lines do not share a point.
        let lean = |width: f64, towards: f64| (towards / 4.0).clamp(-width / 2.5, width / 2.5);
        let aside = if is_down { 0.0 } else { 12.0 };
        let x1 = from.x + lean(from.width, to.x - from.x) + aside;
        let x2 = to.x + lean(to.width, from.x - to.x) + aside;
        let (command, middle) = (if step == 0 { 'M' } else { 'L' }, (y1 + y2) / 2.0);
        _ = write!(
            path,
            "{command}{x1:.0} {y1:.0}C{x1:.0} {middle:.0} {x2:.0} {middle:.0} {x2:.0} {y2:.0}"
        );
        label_at.get_or_insert(((x1 + x2) / 2.0, middle + if is_down { 2.0 } else { 11.0 }));
    }
    let class = if arrow.is_start { "start" } else { "flow" };
    let words = format!("{}{}", arrow.warning, arrow.words.join(", "));
    let (x, y) = label_at.unwrap_or_default();
    let label = format!("<text class=\"verb\" x=\"{x:.0}\" y=\"{y:.0}\">{words}</text>\n");
    (
        format!("<path class=\"{class}\" d=\"{path}\"/>\n"),
        if words.is_empty() { words } else { label },
    )
}

/// One strip for each kind of record. The darker, the more.
pub fn activity(activity: &Activity) -> String {
    const LEFT: f64 = 70.0;
    const WIDTH: f64 = 1130.0;
    const STRIP: usize = 17;
    let columns = &activity.columns;
    let most =
        |kind: Kind| columns.iter().map(|column| column.counts[kind as usize]).max().unwrap_or(0);
    let kinds: Vec<_> = Kind::ALL.iter().copied().filter(|&kind| most(kind) > 0).collect();
    let (step, axis) = (WIDTH / columns.len().max(1) as f64, kinds.len() * STRIP + 13);
    let mut out = format!(
        "<svg id=\"activity\" role=\"img\" aria-label=\"Records over time\" viewBox=\"0 0 {} {}\">\n",
        LEFT + WIDTH,
        axis + 5
    );
    for (row, &kind) in kinds.iter().enumerate() {
        let (name, y, scale) = (kind.name(), row * STRIP, (most(kind) as f64).ln_1p());
        _ = write!(out, "<g class=\"{name}\"><text y=\"{}\">{name}</text>", y + 11);
        _ = write!(
            out,
            "<rect class=\"track\" x=\"{LEFT}\" y=\"{y}\" width=\"{WIDTH}\" height=\"14\"/>"
        );
        for (index, column) in columns.iter().enumerate() {
            let (count @ 1.., Some(start)) = (column.counts[kind as usize], column.time) else {
                continue;
            };
            let (x, shade) =
                (LEFT + index as f64 * step, 0.25 + 0.75 * (count as f64).ln_1p() / scale);
            _ = write!(
                out,
                "<rect x=\"{x:.1}\" y=\"{y}\" width=\"{step:.1}\" height=\"14\" opacity=\"{shade:.2}\">\
                 <title>{} from {}</title></rect>",
                number(count),
                time(start)
            );
        }
        out.push_str("</g>\n");
    }
    let mut free = 0.0;
    for (index, column) in columns.iter().enumerate() {
        let x = LEFT + index as f64 * step;
        if let Some(start) = column.time.filter(|_| x >= free && x < LEFT + WIDTH - 110.0) {
            _ = write!(
                out,
                "<text x=\"{x:.0}\" y=\"{axis}\">▏{}</text>",
                time(start)[5..19].replace('T', " ")
            );
            free = x + 190.0;
        }
    }
    out + "</svg>\n"
}

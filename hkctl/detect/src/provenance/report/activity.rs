//! The report's strip of activity over time, as SVG.

use std::fmt::Write;

use hk_event::Kind;

use super::html::number;
use super::summary::Activity;
use crate::provenance::graph::time;

/// Draws one strip for each kind of record. Darker cells have more records.
pub fn strips(activity: &Activity) -> String {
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

//! The two kinds of chart in the docs, as SVG.

const WIDTH: f64 = 720.0;
/// The chart's own area. The title and the legend are above it.
const LEFT: f64 = 100.0;
const RIGHT: f64 = WIDTH - 60.0;
const TOP: f64 = 64.0;
const BAR: f64 = 16.0;
const CURVES_HEIGHT: f64 = 240.0;

/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [&str; 5] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"];

/// Each group has a label, and a value for each series.
pub fn bars(title: &str, series: &[&str], groups: &[(&str, Vec<f64>)]) -> String {
    let most = groups.iter().flat_map(|(_, values)| values).copied().fold(0.0, f64::max);
    let (mut shapes, mut y) = (Vec::new(), TOP);
    for (label, values) in groups {
        shapes.push(text(LEFT - 8.0, y + BAR * values.len() as f64 / 2.0, "end", label));
        for (value, colour) in values.iter().zip(COLOURS) {
            let (width, height) = ((RIGHT - LEFT) * value.max(0.0) / most, BAR - 2.0);
            let decimals = usize::from(*value < 100.0);
            let number = format!("{value:.decimals$}");
            shapes.push(rectangle(LEFT, y, width, height, colour));
            shapes.push(text(LEFT + width + 4.0, y + height / 2.0, "start", &number));
            y += BAR;
        }
        y += BAR / 2.0;
    }
    document(title, series, y, &shapes)
}

/// Each curve has a name, and points whose `y` is a percentage.
pub fn curves(title: &str, curves: &[(&str, Vec<(f64, f64)>)]) -> String {
    const X_STEP: f64 = 100.0;
    let most = curves.iter().flat_map(|(_, points)| points).map(|&(x, _)| x).fold(0.0, f64::max);
    let steps = (most / X_STEP).ceil();
    let across = |x: f64| LEFT + (RIGHT - LEFT) * x / (steps * X_STEP);
    let down = |y: f64| TOP + CURVES_HEIGHT * (1.0 - y / 100.0);

    let mut shapes = Vec::new();
    for y in [0.0, 25.0, 50.0, 75.0, 100.0] {
        shapes.push(rectangle(LEFT, down(y), RIGHT - LEFT, 1.0, "#ddd"));
        shapes.push(text(LEFT - 8.0, down(y), "end", &y.to_string()));
    }
    for x in (0..=steps as u32).map(|step| f64::from(step) * X_STEP) {
        shapes.push(text(across(x), down(0.0) + BAR, "middle", &x.to_string()));
    }
    for ((_, points), colour) in curves.iter().zip(COLOURS) {
        let points = points.iter().map(|&(x, y)| format!("{:.1},{:.1} ", across(x), down(y)));
        let points = String::from_iter(points);
        shapes.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        ));
    }
    let names: Vec<_> = curves.iter().map(|&(name, _)| name).collect();
    document(title, &names, down(0.0) + 2.0 * BAR, &shapes)
}

fn document(title: &str, series: &[&str], height: f64, shapes: &[String]) -> String {
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {}>"#,
            r#"font-family="sans-serif" font-size="12""#
        ),
        rectangle(0.0, 0.0, WIDTH, height, "#fff"),
        format!(r#"<text x="{LEFT}" y="22" font-size="14" font-weight="bold">{title}</text>"#),
    ];
    let pitch = (WIDTH - LEFT) / series.len().max(4) as f64;
    for (index, (name, colour)) in series.iter().zip(COLOURS).enumerate() {
        let x = LEFT + pitch * index as f64;
        lines.extend([rectangle(x, 36.0, 12.0, 12.0, colour), text(x + BAR, 42.0, "start", name)]);
    }
    lines.extend_from_slice(shapes);
    lines.join("\n") + "\n</svg>\n"
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}

/// `y` is the middle of the line.
fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{:.1}" text-anchor="{anchor}">{words}</text>"#, y + 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_in_proportion_and_none_is_negative() {
        let svg = bars("title", &["one", "two", "three"], &[("group", vec![200.0, 50.0, -0.1])]);
        for width in [RIGHT - LEFT, (RIGHT - LEFT) / 4.0, 0.0] {
            assert!(svg.contains(&format!(r#"width="{width:.1}" height="14""#)), "{svg}");
        }
    }
}

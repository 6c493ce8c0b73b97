//! The few pieces of HTML that the page is made of. Text enters only through [`escape`].

use std::fmt::Write;

/// Escapes text for use between tags or in a quoted attribute.
pub fn escape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            _ if hk_event::text::is_unsafe(character) => out.extend(character.escape_unicode()),
            _ => out.push(character),
        }
    }
    out
}

/// Formats a number with commas between the thousands.
pub fn number(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// A line of a table. Its class is one of the style sheet's, never a host's text.
pub struct Row {
    pub class: &'static str,
    pub cells: Vec<String>,
}

/// Renders a table. `left_out` is the number of rows that were past a limit.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Row>, left_out: u64) -> String {
    let mut body = String::new();
    for Row { class, cells } in rows {
        let cells: String = cells.iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect();
        _ = writeln!(body, "<tr class=\"row {class}\">{cells}</tr>");
    }
    if body.is_empty() {
        return remark("None in these records.");
    }
    let head: String = headings.iter().map(|heading| format!("<th>{heading}</th>")).collect();
    let more =
        format!("{} more are left out. Narrow the report, or use hkctl log.", number(left_out));
    let more = if left_out > 0 { remark(&more) } else { String::new() };
    format!(
        "<div class=\"scroll\"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>{more}"
    )
}

pub fn remark(text: &str) -> String {
    format!("<p class=\"remark\">{}</p>\n", escape(text))
}

pub fn section(id: &str, heading: &str, content: &str) -> String {
    format!(
        "<section id=\"{id}\"><h2>{heading} <span class=\"found\"></span></h2>\n{content}</section>\n"
    )
}

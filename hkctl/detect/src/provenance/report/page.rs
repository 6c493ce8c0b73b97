//! Puts the page together.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::html::{Row, escape, number, remark, section, table};
use super::leads::Lead;
use super::summary::{MAX_ROWS, Recent, Summary};
use super::{Verification, drawing};
use crate::provenance::text::{steps, time};
use crate::provenance::{Graph, Trace, tree};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

const LEGEND: &str = "<p class=\"legend\"><span class=\"auth\">login</span>\
    <span class=\"syscall\">process</span><span class=\"app\">file</span>\
    <span class=\"net\">connection</span><span class=\"subject\">traced</span>\
    Grey arrows start a process. Click anything to search for it.</p>\n";

pub struct Page<'a> {
    pub graph: &'a Graph,
    pub summary: &'a Summary,
    pub verification: &'a Verification,
    pub leads: Vec<Lead>,
    pub trace: Trace<'a>,
}

impl Page<'_> {
    pub fn render(self) -> String {
        let summary = self.summary;
        let host = summary.host.as_deref().cloned().unwrap_or_default();
        let (name, id) = (escape(&host.name), escape(&host.id));
        let span = summary.span.map_or("No records".into(), |(first, last)| {
            format!("{} to {}", time(first), time(last))
        });

        let (verdict, figures) = (self.verdict(), self.figures());
        let leads = section("leads", "Worth a look", &self.leads());
        let alarms = section("alarms", "Gaps and violations", &summary.alarms.table());
        let graph = section("graph", "Provenance", &self.provenance());
        let activity = section("overview", "Activity", &drawing::activity(&summary.activity));
        let rest = [
            section("steps", "Step by step", &self.steps()),
            section("logins", "Logins", &summary.logins.table()),
            section("peers", "Network peers", &summary.peers_table()),
            section("timeline", "Timeline", &summary.timeline.table()),
            section("tree", "Process tree", &self.tree()),
        ]
        .concat();
        // Even a fault in the escaping could then run no script and fetch nothing.
        let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
        format!(
            include_str!("page.html"),
            activity = activity,
            alarms = alarms,
            figures = figures,
            graph = graph,
            id = id,
            leads = leads,
            name = name,
            rest = rest,
            script = SCRIPT,
            script_hash = script_hash,
            span = span,
            style = STYLE,
            verdict = verdict,
        )
    }

    fn verdict(&self) -> String {
        let Summary { unverified, in_doubt, .. } = *self.summary;
        let (class, heading) = match (self.verification.passed, unverified) {
            (true, 0) => ("good", "Evidence verified"),
            // Such as the end of a log that is still being written.
            (true, _) => ("warn", "Evidence verified only in part"),
            (false, _) => ("bad", "Evidence FAILED verification"),
        };
        let counts = [
            (unverified, "records are covered by no valid signature, and are marked UNVERIFIED."),
            (
                in_doubt,
                "records are from after the monitor began to doubt Linux, and are marked IN-DOUBT.",
            ),
        ];
        let counts = counts.into_iter().filter(|&(count, _)| count > 0);
        let counts = counts.map(|(count, text)| format!("{} {text}", number(count)));
        let findings = self.verification.findings.iter().cloned().chain(counts);
        let findings: String =
            findings.map(|finding| format!("<li>{}</li>", escape(&finding))).collect();
        format!(
            "<section id=\"verdict\" class=\"{class}\"><h2>{heading}</h2><ul>{findings}</ul></section>"
        )
    }

    fn figures(&self) -> String {
        let summary = self.summary;
        let tasks = || self.graph.nodes.iter().filter_map(|node| node.task());
        let figures = [
            ("timeline", "records", summary.records, ""),
            ("tree", "processes", tasks().count() as u64, ""),
            ("logins", "logins", tasks().filter(|task| task.login.is_some()).count() as u64, ""),
            ("logins", "failed attempts", summary.failed_logins, "warn"),
            ("alarms", "violations", summary.violations, "bad"),
            ("alarms", "records lost", summary.lost, "bad"),
        ];
        let figure = |(target, label, count, class)| {
            let class = if count > 0 { class } else { "" };
            format!("<a href=\"#{target}\" class=\"{class}\"><b>{}</b>{label}</a>", number(count))
        };
        figures.map(figure).concat()
    }

    fn leads(&self) -> String {
        let item = |lead: &Lead| {
            let (time, text) = (time(lead.stamp.time), escape(&lead.text));
            format!("<li class=\"row\"><time>{time}</time> {}{text}</li>\n", lead.stamp.warning())
        };
        match self.leads.iter().map(item).collect::<String>() {
            none if none.is_empty() => remark("Nothing stood out."),
            items => format!("<ol>\n{items}</ol>"),
        }
    }

    fn provenance(&self) -> String {
        if self.trace.subjects.is_empty() {
            return remark("To draw a file, a process or an address, name it with --trace.");
        }
        let caveats =
            self.graph.caveats().into_iter().map(|text| remark(&format!("Note: {text}.")));
        [drawing::graph(&self.trace), LEGEND.into()].into_iter().chain(caveats).collect()
    }

    fn steps(&self) -> String {
        let mut steps: Vec<_> = steps(&self.trace).into_iter().flatten().collect();
        steps.sort_by_key(|step| step.stamp.moment);
        let rows = steps.iter().take(MAX_ROWS).map(|step| {
            let name = self.graph.full_name(&self.graph.nodes[step.actor]);
            let what = format!("{}{}", step.stamp.warning(), step.what);
            let class = if step.stamp.verified { "" } else { "bad" };
            Row { class, cells: vec![step.time(), step.user(self.graph), name, what] }
        });
        table(&Recent::HEADINGS, rows, steps.len().saturating_sub(MAX_ROWS) as u64)
    }

    fn tree(&self) -> String {
        let left_out = tree::rows(self.graph).count().saturating_sub(MAX_ROWS);
        let rows = tree::rows(self.graph).skip(left_out).map(|row| {
            let (stamp, task) = (row.node.stamp, row.task);
            let class = if task.login.is_some() { "auth" } else { "" };
            let (name, details) =
                (row.branch.clone() + &task.name(), stamp.warning().to_owned() + &row.details());
            let cells = vec![time(stamp.time), task.boot.to_string(), task.user(), name, details];
            Row { class: if stamp.verified { class } else { "bad" }, cells }
        });
        table(&["First seen (UTC)", "Boot", "User", "Process", "Command"], rows, left_out as u64)
    }
}

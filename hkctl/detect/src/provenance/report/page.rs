//! Puts the page together.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::findings::Findings;
use super::html::{Row, escape, number, remark, section, table};
use super::incident::{Incident, Origins};
use super::summary::{MAX_ROWS, Recent, Summary};
use super::{activity, drawing, story};
use crate::provenance::graph::{NodeId, time};
use crate::provenance::steps::steps;
use crate::provenance::{Graph, Trace, tree};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const MAX_STEPS: usize = 1000;

/// What checking the evidence found.
pub struct Verification {
    pub passed: bool,
    /// What was checked, what was not, and each fault.
    pub findings: Vec<String>,
}

pub struct Page<'a> {
    pub graph: &'a Graph,
    pub processes: u64,
    pub summary: &'a Summary,
    pub verification: &'a Verification,
    pub findings: &'a Findings<'a>,
    pub origins: &'a Origins,
    /// The incidents, the most severe first.
    pub incidents: &'a [Incident<'a>],
    /// The trace of the subjects that the user named.
    pub trace: Option<Trace<'a>>,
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
        let content = [
            self.opening(),
            section("alerts", "All alerts, by rule", &self.findings.table()),
            format!("<div class=\"pair\">{verdict}<div id=\"figures\">{figures}</div></div>"),
            section("overview", "Activity", &activity::strips(&summary.activity)),
            section("alarms", "The recorder's alarms", &summary.alarms.table()),
            self.trace
                .as_ref()
                .map(|trace| section("steps", "Step by step", &self.steps(trace)))
                .unwrap_or_default(),
            section("logins", "Logins", &summary.logins.table()),
            section("peers", "Network peers", &summary.peers_table()),
            section("timeline", "Timeline", &summary.timeline.table()),
            section("tree", "Process tree", &self.tree()),
        ]
        .concat();
        let (verdict_class, verdict_heading) = self.verdict_in_short();
        // The content security policy allows only this script, in case the escaping has a fault.
        let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
        format!(
            include_str!("page.html"),
            content = content,
            id = id,
            name = name,
            script = SCRIPT,
            script_hash = script_hash,
            span = span,
            style = STYLE,
            verdict_class = verdict_class,
            verdict_heading = verdict_heading,
        )
    }

    /// Renders the trace and each incident. Only the first of them gets ids with no suffix.
    fn opening(&self) -> String {
        let caveats: String =
            self.graph.caveats().iter().map(|text| remark(&format!("Note: {text}."))).collect();
        let mut out = String::new();
        if let Some(trace) = &self.trace {
            let picture = drawing::of_trace(trace, self.origins);
            out += &section("graph", "What was traced", &(picture + &caveats));
        } else if self.incidents.is_empty() {
            let text = "No rule of level medium or above matched. To draw a file, a process or an address, name it with --trace.";
            out += &section("leads", "No incident found", &(remark(text) + &caveats));
        }
        for (index, incident) in self.incidents.iter().enumerate() {
            let id =
                |name: &str| if index == 0 { name.into() } else { format!("{name}-{}", index + 1) };
            let graph_id = if self.trace.is_some() { id("incident-graph") } else { id("graph") };
            let picture = drawing::of_incident(self.graph, incident, self.origins) + &caveats;
            out += &format!(
                "{}<div class=\"incident\">{}{}</div><div class=\"aftermath\">{}<div>{}{}</div></div>\n",
                story::heading(self.graph, incident),
                section(&id("leads"), "What happened, in order", &story::alerts(incident)),
                section(&graph_id, "How it hangs together", &picture),
                section(&id("files"), "Files that it changed", &story::files(self.graph, incident)),
                section(&id("accounts"), "Accounts", &story::accounts(self.graph, incident)),
                section(&id("sent"), "What left the host", &story::sent(self.graph, incident)),
            );
        }
        out
    }

    fn verdict_in_short(&self) -> (&'static str, &'static str) {
        match (self.verification.passed, self.summary.unverified) {
            (true, 0) => ("good", "Evidence verified"),
            // The end of a log that is still being written has no signature yet, for example.
            (true, _) => ("warn", "Evidence verified only in part"),
            (false, _) => ("bad", "Evidence FAILED verification"),
        }
    }

    fn verdict(&self) -> String {
        let Summary { unverified, in_doubt, spooled, .. } = *self.summary;
        let (class, heading) = self.verdict_in_short();
        let counts = [
            (unverified, "records are covered by no valid signature, and are marked UNVERIFIED."),
            (
                in_doubt,
                "records are from after the monitor began to doubt Linux, and are marked IN-DOUBT.",
            ),
            (spooled, "records waited on the host, within root's reach, and are marked SPOOLED."),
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
        let figures = [
            ("timeline", "records", summary.records, ""),
            ("tree", "processes", self.processes, ""),
            ("logins", "logins", summary.logins_made, ""),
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

    fn steps(&self, trace: &Trace) -> String {
        let [causes, effects] = steps(trace, Some(MAX_STEPS));
        let left_out = causes.left_out + effects.left_out;
        let mut steps = [causes.shown, effects.shown].concat();
        steps.sort_by_key(|step| step.stamp.moment);
        let rows = steps.iter().map(|step| {
            let name = self.graph.full_name(&self.graph.nodes[step.actor]);
            let what = format!("{}{}", step.stamp.warning(), step.what());
            let class = if step.stamp.verified { "" } else { "bad" };
            Row { class, cells: vec![step.time(), step.user(self.graph), name, what] }
        });
        table(&Recent::HEADINGS, rows, left_out as u64)
    }

    fn tree(&self) -> String {
        let nodes = &self.graph.nodes;
        let is_process = |id: &NodeId| nodes[*id].task().is_some_and(|task| task.request.is_none());
        let members = self.incidents.iter().flat_map(|incident| incident.members.iter().copied());
        let traced = self.trace.iter().flat_map(Trace::nodes);
        let wanted = members.chain(traced).chain(nodes.ids().rev()).filter(is_process);
        let mut seen = std::collections::BTreeSet::new();
        let wanted = wanted.filter(|&id| seen.insert(id)).take(MAX_ROWS);
        let rows: Vec<_> = tree::rows(self.graph, wanted).take(2 * MAX_ROWS).collect();
        let left_out = self.processes.saturating_sub(rows.len() as u64);
        let rows = rows.into_iter().map(|row| {
            let (stamp, task) = (row.node.stamp, row.task);
            let class = if task.login.is_some() { "auth" } else { "" };
            let (name, details) =
                (row.branch.clone() + &task.name(), stamp.warning().to_owned() + &row.details());
            let cells = vec![time(stamp.time), task.boot.to_string(), task.user(), name, details];
            Row { class: if stamp.verified { class } else { "bad" }, cells }
        });
        table(&["First seen (UTC)", "Boot", "User", "Process", "Command"], rows, left_out)
    }
}

//! The pages that list what the code has. `HK_UPDATE=1` rewrites their generated parts.

use std::cmp::Reverse;
use std::collections::HashSet;

use hk_event::{Alarm, Field, Name, Type};
use hk_settings::Settings;
use hk_system_tests::manual::{Page, table};
use hk_system_tests::{Hkctl, Record};

fn in_backticks<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(", ")
}

/// Each key's meaning is written by hand, and its default comes from the code.
#[test]
fn the_page_of_settings_has_each_key_with_its_default() {
    let page = Page::read("docs/settings.md");
    let mut lines = Vec::from_iter(page.text.lines().map(String::from));
    let mut section = 0;
    for line in Settings::default().to_toml().lines() {
        if line.starts_with('[') {
            section = lines.iter().position(|it| *it == format!("## `{line}`")).expect(line);
        } else if let Some((key, value)) = line.split_once(" = ") {
            let start = format!("| `{key}` | ");
            let row = lines[section..].iter_mut().find(|it| it.starts_with(&start)).expect(key);
            let meaning = row[start.len()..].split_once(" | ").expect(key).1;
            let values = value.split(['[', ']', ',', '"', ' ']).filter(|it| !it.is_empty());
            let default = Some(in_backticks(values)).filter(|it| !it.is_empty());
            *row = format!("{start}{} | {meaning}", default.as_deref().unwrap_or("None"));
        }
    }
    page.assert_is(&(lines.join("\n") + "\n"));
}

#[test]
fn the_table_of_fields_is_current() {
    let type_of = |field: &Field| match field.of_type() {
        Type::Time => "Time",
        Type::Number => "Number",
        Type::Flag => "Flag",
        Type::Word => "Fixed text",
        Type::Name | Type::Text => "The host's text",
        Type::Numbers => "List of numbers",
        Type::Words => "List of fixed texts",
        Type::Texts => "List of the host's texts",
        Type::Object => "Object",
    };
    let mut fields = Field::ALL.to_vec();
    fields.sort_by_key(|field| (type_of(field), field.name()));
    let rows = fields.chunk_by(|one, next| type_of(one) == type_of(next)).map(|alike| {
        let names = |are_rare| {
            in_backticks(alike.iter().filter(|it| it.is_rare() == are_rare).map(|it| it.name()))
        };
        [type_of(&alike[0]).into(), names(false), names(true)]
    });
    let fresh = table(["Type", "Common fields", "Rare fields"], rows);
    Page::read("docs/records.md").assert_generated("fields", &fresh);
}

#[test]
fn each_field_and_each_event_is_explained() {
    let mut records = Page::read("docs/records.md");
    records.text.truncate(records.text.find("<!-- generated: fields").unwrap());
    let others = ["detect", "investigate", "kernel", "recorder", "tpm"];
    let pages = others.map(|name| Page::read(format!("docs/{name}.md")));
    let spans = pages.iter().chain([&records]).flat_map(Page::code_spans);
    let named: HashSet<_> = spans.map(|it| it.split(':').next().unwrap().to_owned()).collect();
    let events = Name::ALL.iter().map(|(_, name)| name.as_str());
    let all = Field::ALL.iter().map(|field| field.name()).chain(events);
    let missing = Vec::from_iter(all.filter(|&name| !named.contains(name)));
    assert!(missing.is_empty(), "docs/records.md does not explain {missing:?}");
}

#[test]
fn each_alarm_has_its_row() {
    let page = Page::read("docs/operate.md");
    let alarms = page.text.split_once("\n## Alarms\n").unwrap().1;
    for alarm in Alarm::ALL {
        assert!(alarms.contains(&format!("\n| `{}` |", alarm.name())), "{alarm:?}");
    }
}

#[test]
fn the_page_of_rules_is_current() {
    const LEVELS: [&str; 5] = ["Informational", "Low", "Medium", "High", "Critical"];
    let listed = Hkctl::new(&["detect", "--list", "--format", "json"]).ok();
    let mut rules = Vec::from_iter(listed.lines().map(Record::parse));
    let level = |rule: &Record| {
        LEVELS.iter().position(|level| level.eq_ignore_ascii_case(rule.text("level"))).unwrap()
    };
    rules.sort_by_key(|rule| (Reverse(level(rule)), rule.text("rule_name").to_owned()));
    let row = |rule: &Record| {
        let tags = rule["tags"].as_array().unwrap().iter();
        let numbers = tags.filter_map(|tag| tag.as_str()?.strip_prefix("attack.t"));
        let techniques = Vec::from_iter(numbers.map(|number| format!("T{number}")));
        let [name, title] = ["rule_name", "rule"].map(|field| rule.text(field));
        [format!("`{name}`"), title.into(), techniques.join(", ")]
    };
    let sections = rules.chunk_by(|one, next| level(one) == level(next)).map(|alike| {
        let rows = table(["Name", "Alert", "ATT&CK"], alike.iter().map(row));
        format!("## {}\n\n{rows}\n", LEVELS[level(&alike[0])])
    });
    Page::read("docs/rules.md").assert_generated("rules", &String::from_iter(sections));
}

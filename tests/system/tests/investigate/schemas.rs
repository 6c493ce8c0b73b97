//! Records and alerts in ECS and OCSF, against the published schemas.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::IpAddr;

use hk_event::samples::Story;
use hk_event::schema::Schema;
use hk_system_tests::machine::command::Run;
use hk_system_tests::programs::ecs_fields;
use hk_system_tests::{Record, must, scratch};
use serde_json::Value;
use xtask::tools::python_with;

use crate::demo::DEMO;
use crate::feeds::forward_demo;
use crate::incidents::SERVICE;

/// Each value that is no object, by its dotted path. A list's items are under the list's.
fn leaves<'a>(path: &str, value: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::Object(members) => members.iter().for_each(|(name, member)| {
            leaves(format!("{path}.{name}").trim_start_matches('.'), member, found)
        }),
        Value::Array(items) => items.iter().for_each(|item| leaves(path, item, found)),
        _ => found.push((path.into(), value)),
    }
}

/// Documents of two break-ins, of the demo's alerts, and of hostile text.
fn documents(schema: Schema, name: &str) -> Vec<Record> {
    let folder = scratch(name);
    forward_demo(&folder, &["--alerts", "alerts.jsonl", "--schema", name], |_| {});
    let mut lines = must(fs::read(folder.join("alerts.jsonl")));
    lines.extend(DEMO.hkctl(&["log", "--format", name]).ok().bytes());
    let no_bulk =
        "kind != syscall or syscall in (execve, 'rename*', 'link*', 'symlink*', 'fchmod*')";
    lines.extend(SERVICE.hkctl(&["log", "--format", name, "--where", no_bulk]).ok().bytes());
    for story in [Story::hostile(), Story::break_in()] {
        story.events.iter().for_each(|event| schema.write(event, &mut lines));
    }
    must(String::from_utf8(lines)).lines().map(Record::parse).collect()
}

#[test]
fn ocsf_fits_its_classes() {
    let (mut shapes, mut classes) = (BTreeMap::new(), BTreeSet::new());
    for document in documents(Schema::Ocsf, "ocsf") {
        let mut found = Vec::new();
        leaves("", &document, &mut found);
        assert!(found.iter().all(|(_, it)| it.is_i64() || !it.is_number()), "{document:?}");
        // The validator is slow, so it gets one of each kind with each set of members.
        let paths = BTreeSet::from_iter(found.into_iter().map(|(path, _)| path));
        classes.insert(document.number("class_uid"));
        let kind = (document.number("type_uid"), document["metadata"]["event_code"].to_string());
        shapes.insert((kind, paths), format!("{document:?}\n"));
    }
    assert!(
        classes.is_superset(&[0, 1001, 1003, 1007, 2004, 3001, 3002, 4001].into()),
        "{classes:?}"
    );

    let control = shapes.values().next().unwrap().replacen('{', r#"{"colour":1,"#, 1);
    let path = scratch("ocsf-shapes").join("lines");
    must(fs::write(&path, control + &String::from_iter(shapes.into_values())));
    let script = "import functools, json, jsonschema, sys\n\
        from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema\n\
        @functools.cache\n\
        def validator(version, uid, *profiles):\n\
        \x20   ocsf = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=version))\n\
        \x20   schema = ocsf.get_class_schema(ocsf.lookup_class_name_from_uid(uid), list(profiles))\n\
        \x20   return jsonschema.Draft202012Validator(schema)\n\
        for it in map(json.loads, open(sys.argv[1])):\n\
        \x20   about = it['metadata']\n\
        \x20   for error in validator(about['version'], it['class_uid'], *about['profiles']).iter_errors(it):\n\
        \x20       print(it['class_name'], about['event_code'], error.json_path, error.message[-300:])";
    let mut python = must(python_with("ocsf-json-schema==1.2.0 jsonschema==4.25.1"));
    let errors = must(python.args(["-c", script]).arg(path).read());
    assert!(errors.lines().count() == 1 && errors.contains("'colour'"), "{errors}");
}

/// What is wrong with one value, by Elastic's description of its field.
fn ecs_fault(field: &Value, value: &Value) -> Option<&'static str> {
    let fits = match field["type"].as_str() {
        None => return Some("no such field"),
        Some("long") => value.is_i64(),
        Some("boolean") => value.is_boolean(),
        Some("ip") => value.as_str().is_some_and(|text| text.parse::<IpAddr>().is_ok()),
        Some("date") => value.as_str().is_some_and(|text| text.ends_with('Z')),
        Some("keyword" | "constant_keyword" | "wildcard" | "match_only_text") => value.is_string(),
        Some(_) => false,
    };
    let allowed = field["allowed_values"].as_array().or(field["expected_values"].as_array());
    let is_allowed = |all: &Vec<Value>| all.iter().any(|it| it == value || it["name"] == *value);
    (!fits).then_some("wrong type").or((!allowed.is_none_or(is_allowed)).then_some("not allowed"))
}

#[test]
#[ignore = "slow"]
fn ecs_has_only_its_fields_types_and_values() {
    let documents = documents(Schema::Ecs, "ecs");
    let version = documents[0]["ecs"]["version"].as_str().unwrap();
    let fields = Record::parse(&must(fs::read_to_string(ecs_fields(version))));
    let categories = fields["event.category"]["allowed_values"].as_array().unwrap();
    let (mut faults, mut own_types) = (BTreeMap::new(), BTreeMap::new());
    for document in &documents {
        let mut found = Vec::new();
        leaves("", document, &mut found);
        for (path, value) in found {
            let fault = if path.starts_with("hitchhiker.") {
                // An index keeps one type for each name.
                let of_type = (value.is_i64(), value.is_string(), value.is_boolean());
                let first = *own_types.entry(path.clone()).or_insert(of_type);
                (first != of_type || first == (false, false, false)).then_some("has no one type")
            } else {
                let is_list = document
                    .pointer(&format!("/{path}").replace('.', "/"))
                    .is_some_and(Value::is_array);
                let wants_list = fields[&path]["normalize"][0] == "array";
                ecs_fault(&fields[&path], value)
                    .or((is_list != wants_list).then_some("list or not"))
            };
            faults.extend(fault.map(|fault| ((path, fault), value.to_string())));
        }
        let event = &document["event"];
        if let Some(category) = categories.iter().find(|it| it["name"] == event["category"][0]) {
            let expected = category["expected_event_types"].as_array().unwrap();
            assert!(
                event["type"].as_array().unwrap().iter().all(|it| expected.contains(it)),
                "{event}"
            );
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(documents.iter().any(|it| it["event"]["kind"] == "alert" && it["rule"].is_object()));
}

#[test]
fn both_schemas_say_who_ran_what_and_where_it_called() {
    let find = |name, filter: &[&str], paths: &[&str]| {
        let found = DEMO.hkctl(&["log", "--format", name]).args(filter).ok();
        let document = Record::parse(found.lines().next().unwrap());
        let values = paths.iter().map(|path| document.pointer(path).expect(path).to_string());
        Vec::from_iter(values).join(" ").replace('"', "")
    };
    let tar = ["--syscall", "execve", "--result", "success", "--text", "tar -cf"];
    let line = "tar -cf /tmp/.cache/stolen.tar -C /srv secrets";
    let paths = ["/event/category/0", "/process/name", "/process/user/id", "/process/command_line"];
    assert_eq!(find("ecs", &tar, &paths), format!("process tar 0 {line}"));
    let paths = ["/type_uid", "/process/name", "/process/user/uid", "/process/cmd_line"];
    assert_eq!(find("ocsf", &tar, &paths), format!("100701 tar 0 {line}"));

    let call = ["--event", "connect", "--address", ":4444"];
    let paths = ["/network/direction", "/destination/ip", "/destination/port"];
    assert_eq!(find("ecs", &call, &paths), "egress 127.0.0.1 4444");
    let paths = ["/type_uid", "/dst_endpoint/ip", "/dst_endpoint/port"];
    assert_eq!(find("ocsf", &call, &paths), "400101 127.0.0.1 4444");

    let login = ["--event", "authenticate", "--result", "failure"];
    let paths = ["/event/outcome", "/user/name", "/source/ip"];
    assert_eq!(find("ecs", &login, &paths), "failure alice 127.0.0.1");
    let paths = ["/status_id", "/user/name", "/src_endpoint/ip"];
    assert_eq!(find("ocsf", &login, &paths), "2 alice 127.0.0.1");
}

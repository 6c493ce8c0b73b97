//! One Sigma rule: checked against what its log source has, then handed to `sigma-rust`.
//!
//! That crate compares by type, matches a keyword against whole values, and lacks a few forms.
//! So each rule is first rewritten into forms that mean there what Sigma's specification says.

use hk_event::search::Budget;
use hk_settings::text::suggestion;
use serde_norway::{Mapping, Value};

use crate::sigma::source::{ALL_TEXT, AUDITD_TYPES, Source};

/// The condition's parser is recursive.
const MAX_CONDITION_BYTES: usize = 2000;
/// What `sigma-rust` takes for a rule, for each value, and for each byte of a value.
const RULE_BYTES: usize = 4096;
const VALUE_BYTES: usize = 256;
const BYTES_PER_BYTE: usize = 16;

pub struct Rule {
    pub title: String,
    pub id: Option<String>,
    pub level: String,
    pub(crate) source: Source,
    pub(crate) detection: sigma_rust::Rule,
}

impl Rule {
    /// The error says why the rule cannot run.
    pub(crate) fn new(document: &Value, budget: &mut Budget) -> Result<Self, String> {
        budget.spend(RULE_BYTES)?;
        if document.get("correlation").is_some() || document.get("filter").is_some() {
            return Err("correlations and filters over other rules are not supported".into());
        }
        let title = scalar(&document["title"]).ok_or("it has no title")?;
        let logsource = document.get("logsource").ok_or("it has no logsource")?;
        let [product, category, service] = ["product", "category", "service"]
            .map(|key| logsource[key].as_str().map(hk_settings::text::fold));
        if let Some(product) = product.filter(|product| product != "linux") {
            return Err(format!("it is for {product:?}, not for Linux"));
        }
        let source = Source::named(category.as_deref(), service.as_deref())?;
        let detection = document["detection"].as_mapping().ok_or("it has no detection")?;
        let detection = detection.iter().map(|(name, value)| {
            let value = match name.as_str() {
                Some("timeframe") => Err("counting over a timeframe is not supported".into()),
                Some("condition") => condition(value),
                _ => selection(value, &source, budget),
            };
            value.map(|value| (name.clone(), value))
        });
        let plain = Mapping::from_iter([
            ("title".into(), title.as_str().into()),
            ("logsource".into(), Mapping::new().into()),
            ("detection".into(), detection.collect::<Result<Mapping, String>>()?.into()),
        ]);
        Ok(Self {
            detection: serde_norway::from_value(plain.into()).map_err(|error| error.to_string())?,
            id: scalar(&document["id"]),
            level: scalar(&document["level"]).map_or("medium".into(), |level| level.to_lowercase()),
            title,
            source,
        })
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn as_list(value: &Value) -> &[Value] {
    value.as_sequence().map_or(std::slice::from_ref(value), |list| list)
}

/// Of a list of conditions, any one is enough.
fn condition(value: &Value) -> Result<Value, String> {
    let each = as_list(value).iter().filter_map(Value::as_str).map(|one| format!("({one})"));
    let text = each.collect::<Vec<_>>().join(" or ");
    if text.contains('|') {
        return Err("aggregations in a condition are not supported".into());
    }
    if !text.is_ascii() || text.len() > MAX_CONDITION_BYTES {
        return Err(format!("a condition must be ASCII, of at most {MAX_CONDITION_BYTES} bytes"));
    }
    if text.matches('(').count() != text.matches(')').count() {
        return Err("the condition's parentheses do not match".into());
    }
    Ok(text.into())
}

/// A list of alternatives, each a map of fields. A keyword becomes a field too.
fn selection(value: &Value, source: &Source, budget: &mut Budget) -> Result<Value, String> {
    let alternative = |item: &Value| -> Result<Value, String> {
        let fields: Result<Mapping, _> = match item.as_mapping() {
            Some(fields) => {
                fields.iter().map(|(key, values)| field(key, values, source, budget)).collect()
            }
            None => [field(&"".into(), item, source, budget)].into_iter().collect(),
        };
        fields.map(Value::from)
    };
    as_list(value).iter().map(alternative).collect::<Result<Vec<_>, _>>().map(Value::from)
}

fn field(
    key: &Value,
    values: &Value,
    source: &Source,
    budget: &mut Budget,
) -> Result<(Value, Value), String> {
    let key = key.as_str().ok_or("a field's name is not text")?;
    let mut words = key.split('|');
    let mut name = words.next().unwrap_or_default();
    let (flags, mut modifiers): (Vec<_>, Vec<_>) =
        words.partition(|m| matches!(*m, "i" | "m" | "s"));
    let has = |wanted: &[&str]| modifiers.iter().any(|modifier| wanted.contains(modifier));
    let (is_typed, is_regex) = (has(&["lt", "lte", "gt", "gte", "exists"]), has(&["re"]));
    let is_reference = has(&["fieldref"]);
    if name.is_empty() {
        name = ALL_TEXT;
        if !has(&["re", "contains", "startswith", "endswith"]) {
            modifiers.push("contains");
        }
    } else {
        check_name(name, source)?;
    }
    if values.is_null() {
        return Ok((format!("{name}|exists").into(), false.into()));
    }
    let convert = |value: &Value| match scalar(value) {
        _ if is_typed => Ok(value.clone()),
        None => Err(format!("{key:?} has a value that is neither text nor a number")),
        Some(text) if is_regex && !flags.is_empty() => {
            Ok(format!("(?{}){text}", flags.concat()).into())
        }
        Some(text) if is_reference => check_name(&text, source).map(|()| text.into()),
        Some(text) => Ok(text.into()),
    };
    let values = as_list(values).iter().map(convert).collect::<Result<Vec<_>, _>>()?;
    for text in values.iter().map(|value| value.as_str().unwrap_or_default()) {
        // `windash` makes four more copies of a value for each of its words.
        let copies = if modifiers.contains(&"windash") { 5 * text.split(' ').count() } else { 1 };
        budget.spend(copies.saturating_mul(VALUE_BYTES + BYTES_PER_BYTE * text.len()))?;
        if is_regex {
            budget.spend_on_regex(text)?;
        }
    }
    let is_made = |value: &Value| {
        value.as_str().is_some_and(|name| AUDITD_TYPES.contains(&name.to_uppercase().as_str()))
    };
    if key == "type" && !values.iter().any(is_made) {
        return Err(format!("of auditd's types, only {} are made", AUDITD_TYPES.join(", ")));
    }
    modifiers.insert(0, name);
    Ok((modifiers.join("|").into(), values.into()))
}

/// A rule on a field that no record has would stay silent for ever.
fn check_name(name: &str, source: &Source) -> Result<(), String> {
    if source.has_field(name) {
        return Ok(());
    }
    Err(format!("its log source has no field {name:?}{}", suggestion(name, source.fields())))
}

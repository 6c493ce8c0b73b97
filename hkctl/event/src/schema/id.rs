//! The id of a record in other systems.

use crate::Event;

/// Names a record among those of all hosts. A receiver can drop repeats by it.
pub fn record_id(event: &Event) -> String {
    let mut id = format!("{:.16}-{}", event.host.id, event.cursor);
    // One record can raise several alerts, and an alert's repeats are an alert of their own.
    let alert = [crate::Field::Rule, crate::Field::Repeats].map(|field| event.get(field));
    if let [Some(rule), repeats] = alert {
        let repeats = repeats.map(|repeats| repeats.to_bytes()).unwrap_or_default();
        id.push('-');
        id.push_str(&hex::encode(&hk_store::sha256(&[&rule.to_bytes(), b"\0", &repeats])[..4]));
    }
    id
}

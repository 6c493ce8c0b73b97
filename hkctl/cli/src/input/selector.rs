//! Applies the filters and the audit rules together.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hk_event::Event;
use hk_event::audit::Rules;
use hk_event::search::Filter;

use super::{Input, Item};

/// The most audit rules that are accepted, since every call is tried against each.
const MAX_RULES: usize = 10_000;

#[derive(Clone)]
pub struct Selector {
    pub filter: Filter,
    rules: Option<Arc<Rules>>,
    tag_only: bool,
    /// A copy of the filter for each host's id, since `--subtree` keeps state for one host.
    filters_by_host: HashMap<String, Filter>,
}

impl Selector {
    pub fn new(input: &Input) -> Result<Self> {
        Ok(Self {
            filter: Filter::new(input.filter.clone()),
            rules: input.audit_rules.as_deref().map(load_rules).transpose()?.map(Arc::new),
            tag_only: input.tag_only,
            filters_by_host: HashMap::new(),
        })
    }

    #[inline]
    fn tag(&self, event: &mut Event) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.tag(event)) || self.tag_only
    }

    /// Whether the event is selected. It is valid only for a filter that does not need order.
    #[inline]
    pub fn keeps_alone(&self, event: &mut Event) -> bool {
        self.tag(event) && self.filter.matches_alone(event)
    }

    #[inline]
    fn keeps(&mut self, event: &mut Event) -> bool {
        if !self.filter.needs_order() {
            return self.keeps_alone(event);
        }
        let is_tagged = self.tag(event);
        let filter = match self.filters_by_host.get_mut(&event.host.id) {
            Some(filter) => filter,
            None => {
                self.filters_by_host.entry(event.host.id.clone()).or_insert(self.filter.clone())
            }
        };
        // The filter comes first, since it must see every event to follow a subtree.
        filter.matches(event) && is_tagged
    }

    /// Gives `each` the runs of selected events and of the others, in their order.
    pub fn split(
        &mut self,
        mut events: Vec<Event>,
        each: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let verdicts = Vec::from_iter(events.iter_mut().map(|event| self.keeps(event)));
        if !verdicts.contains(&false) {
            return each(Item::Selected(events));
        }
        let mut events = events.into_iter();
        verdicts.chunk_by(bool::eq).try_for_each(|run| {
            let some = events.by_ref().take(run.len()).collect();
            each(if run[0] { Item::Selected(some) } else { Item::Background(some) })
        })
    }
}

/// Loads audit rules, and warns of each line that cannot be used. From a folder it takes the
/// `.rules` files in order of name, as `augenrules` does.
pub fn load_rules(path: &Path) -> Result<Rules> {
    let unreadable = |path: &Path| format!("cannot read {path:?}");
    let mut files = BTreeSet::from([path.to_owned()]);
    if path.is_dir() {
        let entries = path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        files = entries.with_context(|| unreadable(path))?;
        files.retain(|file| file.is_file() && file.extension().is_some_and(|end| end == "rules"));
    }
    let (mut rules, mut count) = (Rules::default(), 0);
    for file in files {
        let text = hk_settings::text::read(&file).with_context(|| unreadable(&file))?;
        let lines = text.lines().map(str::trim);
        count += lines.filter(|line| !line.is_empty() && !line.starts_with('#')).count();
        ensure!(count <= MAX_RULES, "{} has over {MAX_RULES} rules", path.display());
        for hk_event::audit::Unused { line, reason } in rules.add(&text) {
            eprintln!("hkctl: {}:{line}: not used: {reason}", file.display());
        }
    }
    ensure!(!rules.is_empty(), "{} has no rule that can be used", path.display());
    Ok(rules)
}

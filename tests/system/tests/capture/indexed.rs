//! A search passes over blocks by their terms and their bytes. Both must show whatever a real
//! record can be found by.

use std::collections::{BTreeMap, BTreeSet};

use clap::Parser;
use hk_event::search::{Filter, FilterArgs};
use hk_evidence::{Admin, Disk, Log};
use hk_system_tests::must;

use crate::day::DAY;

/// How many values are searched for, for each field of each kind of record. The rarest are taken.
const SAMPLES: usize = 4;

const FLAGS: [(&str, &str); 14] = [
    ("path", "--path"),
    ("path2", "--path"),
    ("resolved", "--path"),
    ("resolved2", "--path"),
    ("exe", "--exe"),
    ("comm", "--comm"),
    ("sha256", "--sha256"),
    ("interpreter_sha256", "--sha256"),
    ("local", "--address"),
    ("remote", "--address"),
    ("address", "--address"),
    ("user", "--user"),
    ("syscall", "--syscall"),
    ("event", "--event"),
];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    filter: FilterArgs,
}

#[test]
fn the_index_knows_what_each_sort_of_record_mentions() {
    let (mut counts, mut sorts) = (BTreeMap::<_, u32>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for record in &DAY.records {
        let sort = ["kind", "event", "syscall", "op"].map(|field| record.text(field)).join(" ");
        for (field, flag) in FLAGS.into_iter().filter(|(field, _)| record[field].is_string()) {
            // JSON lacks such a name's bytes.
            if record[format!("{field}_hex")].is_null() {
                let search = format!("{flag}={}", record.text(field));
                *counts.entry(search.clone()).or_default() += 1;
                sorts.entry((sort.clone(), field)).or_default().insert(search);
            }
        }
    }
    let mut searches = BTreeSet::from(["--path=/no/such/file".to_owned()]);
    for values in sorts.into_values() {
        let mut values = Vec::from_iter(values);
        values.sort_by_key(|search| counts[search]);
        searches.extend(values.into_iter().take(SAMPLES));
    }
    let clause = |search: &String| {
        let flags = Flags::try_parse_from(["log", search]).ok()?;
        Some((search.clone(), Filter::new(flags.filter).clauses().pop()?))
    };
    let (searches, clauses): (Vec<_>, Vec<_>) = searches.iter().filter_map(clause).unzip();
    assert!(searches.len() > 300, "only {} searches", searches.len());

    let (disk, admin) = (must(Disk::open(&DAY.host.log())), must(Admin::open(&DAY.host.admin())));
    let log = must(Log::open(Box::new(disk), admin.into()));
    let known = must(hk_event::index::mentions(log, &clauses));
    let unknown = searches.iter().zip(known).filter(|(_, is_known)| !is_known);
    assert_eq!(Vec::from_iter(unknown.map(|(search, _)| search)), ["--path=/no/such/file"]);
}

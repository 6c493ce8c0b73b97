//! The files of an archive's orders to expire, from which a lost head is rebuilt.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hk_store::Codec;
use hk_store::order::Order;

use crate::fault::Fault;
use crate::files;
use crate::ledger::Ledger;
use crate::source::expired_span;

const PREFIX: &str = "tombstone-";

pub fn write(folder: &Path, order: &Order) -> Result<()> {
    files::replace(&path_of(folder, order), &order.encode(), files::PUBLIC)
}

/// What is wrong with the file of `order`, if anything.
pub fn damage(folder: &Path, order: &Order) -> Result<Option<Fault>> {
    let path = path_of(folder, order);
    Ok(match files::read_optional(&path)? {
        None => Some(Fault::missing(&path)),
        Some(bytes) if bytes == order.encode() => None,
        Some(_) => Some(Fault::damaged(&path, "is not the order that was signed")),
    })
}

/// The orders that an administrator signed, without those whose span a later one covers.
pub fn read_all(folder: &Path, ledger: &Ledger) -> Result<Vec<Order>> {
    let mut filed = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            let order = Order::decode(&files::read_small(&entry.path())?).ok();
            let signed = order.filter(|order| ledger.authorize(order).is_some());
            filed.extend(signed.and_then(|order| Some((expired_span(&order)?, order))));
        }
    }
    let is_covered = |inner: &Range<u64>| {
        let covers = |outer: &Range<u64>| outer.start <= inner.start && inner.end <= outer.end;
        filed.iter().any(|(outer, _)| outer != inner && covers(outer))
    };
    Ok(filed.iter().filter(|(span, _)| !is_covered(span)).map(|(_, order)| order.clone()).collect())
}

fn path_of(folder: &Path, order: &Order) -> PathBuf {
    let Range { start, end } = expired_span(order).unwrap_or_default();
    folder.join(format!("{PREFIX}{end:016x}-{start:016x}"))
}

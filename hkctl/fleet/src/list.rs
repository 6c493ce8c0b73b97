//! Reads a file that lists hosts.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::remote::Address;

const MAX_HOSTS: usize = 10_000;

/// Reads one `[NAME=]ADDRESS[:PORT]` a line. A `#` starts a comment.
pub fn read_list(path: &Path) -> Result<Vec<Address>> {
    let name = path.display();
    let text = hk_settings::text::read(path).with_context(|| format!("cannot read {name}"))?;
    let mut addresses = Vec::<Address>::new();
    for (number, line) in (1..).zip(text.lines()) {
        let entry = line.split_once('#').map_or(line, |(entry, _)| entry).trim();
        if !entry.is_empty() {
            let address: Address = entry.parse().with_context(|| format!("{name}:{number}"))?;
            // An external recorder has many hosts at one address, and their names tell them apart.
            let is_other = |known: &Address| match (&known.expected, &address.expected) {
                (Some(one), Some(other)) if one != other => true,
                _ => known.endpoint != address.endpoint,
            };
            let is_new = addresses.iter().all(is_other);
            ensure!(is_new, "{name}:{number}: {address} is listed twice");
            ensure!(addresses.len() < MAX_HOSTS, "{name} lists over {MAX_HOSTS} hosts");
            addresses.push(address);
        }
    }
    ensure!(!addresses.is_empty(), "{name} lists no host");
    Ok(addresses)
}

//! An archive's record of when it got each checkpoint.
//!
//! Linux sets the host's clock, so only a receipt bounds when the records were really made.
//! Receipts also tell entries that the archive lost from those that it never had.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_store::Hash;
use hk_store::tree::Mark;

use crate::fault::{Fault, Flaw, segments};
use crate::{files, time};

pub const FILE: &str = "receipts";
/// Far more than a receipt has. A longer line is damage, and is read in pieces.
const MAX_LINE_BYTES: u64 = 4096;

pub struct Receipts(PathBuf);

/// A tree's size and root.
type Receipt = (u64, Hash);

impl Receipts {
    pub fn new(host_folder: &Path) -> Self {
        Self(host_folder.join(FILE))
    }

    pub fn add(&self, mark: &Mark) -> Result<()> {
        let (now, root) = (time::text(time::now()), hex::encode(mark.root));
        let file = File::options().append(true).create(true).open(&self.0);
        let written = file.and_then(|mut file| {
            file.write_all(format!("{now} {} {root}\n", mark.size).as_bytes())?;
            file.sync_data()
        });
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// What is wrong with the file, if anything. Every line must be a receipt, and one must be for
    /// the archive's `newest` checkpoint.
    pub fn damage(&self, newest: &Mark) -> Result<Option<Fault>> {
        let (mut lines, mut bad_line, mut has_newest) = (0, None, false);
        self.for_each(|_, receipt| {
            lines += 1;
            bad_line = bad_line.or(receipt.is_none().then_some(lines));
            has_newest |= receipt == Some((newest.size, newest.root));
            Ok(())
        })?;
        Ok(match bad_line {
            Some(line) => Some(Fault::damaged(&self.0, &format!("has no receipt on line {line}"))),
            None if has_newest => None,
            None if lines == 0 => Some(Fault::short(&self.0)),
            None => Some(Fault::damaged(&self.0, "lacks the newest checkpoint")),
        })
    }

    /// Keeps the lines that are intact, and adds one for `newest` with the time now.
    pub fn mend(&self, newest: &Mark) -> Result<()> {
        files::replace_with(&self.0, files::PUBLIC, |file| {
            let mut out = BufWriter::new(file);
            self.for_each(|line, receipt| receipt.map_or(Ok(()), |_| out.write_all(line)))?;
            Ok(out.flush()?)
        })?;
        self.add(newest)
    }

    /// A fault for each range of `absent` segments of which the archive once held some.
    pub fn losses(&self, absent: &[Range<u64>]) -> Result<Vec<Fault>> {
        let mut held_until = vec![None; absent.len()];
        self.for_each(|_, receipt| {
            let size = receipt.map_or(0, |(size, _)| size);
            let place = absent.iter().position(|range| range.start < size && size <= range.end);
            place.inspect(|&place| held_until[place] = held_until[place].max(Some(size)));
            Ok(())
        })?;
        let (entries, receipts) = (self.0.with_file_name("entries"), self.0.display());
        let loss = |(range, until): (&Range<u64>, Option<u64>)| {
            let (entries, what) = (entries.display(), segments(range.start, until?));
            Some(Flaw::Missing.at(format!("{entries} lacks {what}, which {receipts} says it got")))
        };
        Ok(absent.iter().zip(held_until).filter_map(loss).collect())
    }

    fn for_each(
        &self,
        mut each: impl FnMut(&[u8], Option<Receipt>) -> std::io::Result<()>,
    ) -> Result<()> {
        let read = File::open(&self.0).and_then(|file| {
            let (mut file, mut line) = (BufReader::new(file), Vec::new());
            while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
                each(&line, parse(&line))?;
                line.clear();
            }
            Ok(())
        });
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            read => read.with_context(|| format!("cannot read {}", self.0.display())),
        }
    }
}

fn parse(line: &[u8]) -> Option<Receipt> {
    let (clock, rest) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
    let (size, root) = rest.split_once(' ')?;
    clock.parse::<jiff::Timestamp>().ok()?;
    Some((size.parse().ok()?, hex::FromHex::from_hex(root).ok()?))
}

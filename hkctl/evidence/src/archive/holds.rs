//! The files of an archive's holds.

use std::path::Path;

use anyhow::Result;
use hk_store::structure;

use crate::fault::Fault;
use crate::{files, time};

/// The holds cannot be fetched again, so they are kept twice.
const FILES: [&str; 2] = ["holds", "holds.copy"];
const MAGIC: [u8; 3] = *b"HKH";
const VERSION: u8 = 1;

structure! {
    /// Records that must be kept, whatever their age.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Hold {
        pub name: String,
        /// The first and the last time on hold, in Unix nanoseconds.
        pub since: i64,
        pub until: i64,
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.name, time::range(&(self.since..=self.until)))
    }
}

/// The holds, and what is wrong with one of their files. It is an error if neither is intact.
pub fn read(folder: &Path) -> Result<(Vec<Hold>, Option<Fault>)> {
    let [first, second] = FILES.map(|name| folder.join(name));
    let read = |path: &Path| -> Result<Option<Result<Vec<Hold>, Fault>>> {
        let Some(bytes) = files::read_optional(path)? else { return Ok(None) };
        if files::has_false_version::<Vec<Hold>>(&bytes, MAGIC, VERSION) {
            return Ok(Some(Err(Fault::damaged(path, "does not match its checksum"))));
        }
        Fault::separate(files::unwrap(&bytes, MAGIC, VERSION, &path.display().to_string()))
            .map(Some)
    };
    match (read(&first)?, read(&second)?) {
        (None, None) => Ok((Vec::new(), None)),
        (Some(Ok(holds)), copy) => Ok((holds, copy.and_then(Result::err))),
        (None, Some(Ok(holds))) => Ok((holds, Some(Fault::missing(&first)))),
        (Some(Err(fault)), Some(Ok(holds))) => Ok((holds, Some(fault))),
        (Some(Err(fault)), _) | (None, Some(Err(fault))) => {
            let advice = "and no copy is intact: delete the files, and add each hold again";
            Err(fault.flaw.at(format!("{}, {advice}", fault.detail)).into())
        }
    }
}

pub fn write(folder: &Path, holds: &Vec<Hold>) -> Result<()> {
    let bytes = files::wrap(holds, MAGIC, VERSION);
    FILES.iter().try_for_each(|name| files::replace(&folder.join(name), &bytes, files::PUBLIC))
}

/// Restores both files from whichever is intact, and returns what was wrong with the other.
pub fn mend(folder: &Path) -> Result<Option<Fault>> {
    let (holds, damage) = read(folder)?;
    let lacks_copy = !holds.is_empty() && !folder.join(FILES[1]).exists();
    if damage.is_some() || lacks_copy {
        write(folder, &holds)?;
    }
    Ok(damage)
}

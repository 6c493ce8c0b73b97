//! The owner's folder of keys. For each variable it has the list (`.esl`) and the signed write that
//! enrols it (`.auth`).

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use hk_evidence::files;

use crate::secure_boot::list::{self, Entry};
use crate::secure_boot::{Digest, Signer, Variable};

/// Fills a new or empty folder.
pub fn create_keys(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let mut contents = made
        .and_then(|()| folder.read_dir())
        .with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        contents.next().is_none(),
        "{} is not empty, and a server that has enrolled its keys would boot no image signed by new ones",
        folder.display()
    );
    for variable in [Variable::Pk, Variable::Kek, Variable::Db] {
        let signer = Signer::generate(variable)?;
        signer.write(folder, variable)?;
        write_list(folder, variable, &[Entry::certificate(signer.certificate()?)])?;
    }
    Ok(())
}

/// Lets these drivers run. Returns how many of them are new to `db`.
pub fn trust(folder: &Path, drivers: &[Digest]) -> Result<usize> {
    let own = Entry::certificate(Signer::load(folder)?.certificate()?);
    add(folder, Variable::Db, own.into(), drivers)
}

/// Keeps these programs from booting, although they are signed. Returns how many are new to `dbx`.
pub fn revoke(folder: &Path, programs: &[Digest]) -> Result<usize> {
    add(folder, Variable::Dbx, None, programs)
}

/// `first` starts the list if there is none yet.
fn add(
    folder: &Path,
    variable: Variable,
    first: Option<Entry>,
    digests: &[Digest],
) -> Result<usize> {
    let path = variable.file(folder, "esl");
    let old = files::read_optional(&path)?.map(|bytes| list::parse(&bytes)).transpose();
    let old = old.with_context(|| format!("cannot read {}", path.display()))?;
    let mut entries = old.unwrap_or(first.into_iter().collect());
    let before = entries.len();
    for entry in digests.iter().copied().map(Entry::digest) {
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    write_list(folder, variable, &entries)?;
    Ok(entries.len() - before)
}

fn write_list(folder: &Path, variable: Variable, entries: &[Entry]) -> Result<()> {
    let (list, now) = (list::encode(entries), SystemTime::now());
    let signer = Signer::read(folder, variable.authority())?;
    let write = variable.signed_write(&list, &signer, now)?;
    files::replace(&variable.file(folder, "esl"), &list, files::PUBLIC)?;
    files::replace(&variable.file(folder, "auth"), &write, files::PUBLIC)?;
    if variable == Variable::Pk {
        // Whoever has this can turn Secure Boot off, so it is as secret as a key.
        let removal = variable.signed_write(&[], &signer, now + Duration::from_secs(1))?;
        files::replace(&folder.join("remove-PK.auth"), &removal, files::SECRET)?;
    }
    Ok(())
}

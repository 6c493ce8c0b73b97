//! The owner's folder of keys. For each variable it has the list (`.esl`) and the signed write that
//! enrols it (`.auth`).

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use hk_evidence::files;

use crate::secure_boot::list::{self, Entry};
use crate::secure_boot::{Digest, Signer, Variable};

/// Makes `PK`, `KEK` and `db` in a new or empty folder.
pub fn create_keys(folder: &Path) -> Result<()> {
    files::make_private_folder(folder)?;
    let mut contents =
        folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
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

/// Adds digests to a variable's list, and returns how many were new. `first` starts a list that
/// does not exist yet.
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

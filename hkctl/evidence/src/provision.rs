//! Formats a log disk: a new host's, or the replacement of one.

use std::fs::{File, OpenOptions};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hk_store::layout::{BLOCK, Superblock};
use hk_store::provision::{Inheritance, NewDisk, format};
use hk_store::roster::{Member, Role, Roster, is_name};
use hk_store::{Denied, Error};

use crate::admin::{Admin, Host};
use crate::chain::Step;
use crate::files;
use crate::keyfile::{self, Passphrase};
use crate::log::Log;
use crate::walk::Walk;

/// Partition tables and file systems show themselves this near one end of a disk.
const PROBED_BYTES: u64 = 4 * 1024 * 1024;

/// The disk to format.
pub struct Target<'a> {
    pub path: &'a Path,
    /// The size of an image file to be made. A device has its own.
    pub size: Option<u64>,
    /// Write only the first blocks of a disk of `size`, to be copied onto it elsewhere.
    pub stub: bool,
    /// Overwrite whatever it holds.
    pub force: bool,
}

impl Target<'_> {
    /// Checks that formatting would destroy nothing unasked, and returns the size in blocks.
    pub fn check(&self) -> Result<u64> {
        let name = self.path.display();
        let mut bytes = 0;
        if self.path.exists() {
            let mut file = File::open(self.path).with_context(|| format!("cannot open {name}"))?;
            bytes = file.seek(SeekFrom::End(0))?;
            let resizable = file.metadata()?.is_file();
            ensure!(
                resizable || self.size.is_none(),
                "{name} is a device, so --size does not apply"
            );
            if let Some(content) =
                describe(&file, bytes).with_context(|| format!("cannot read {name}"))?
            {
                ensure!(
                    self.force,
                    "{name} holds {content}, which would be destroyed: --force goes on"
                );
            }
        } else if self.size.is_none() {
            bail!("{name} does not exist: give --size to make an image");
        }
        let blocks = self.size.unwrap_or(bytes) / BLOCK;
        Superblock::plan([0; 32], 0, blocks, 0).with_context(|| format!("cannot format {name}"))?;
        Ok(blocks)
    }

    fn write(&self, disk: &NewDisk) -> Result<()> {
        let write = || {
            let mut options = OpenOptions::new();
            options.write(true).create(true).truncate(self.size.is_some()).mode(files::SECRET);
            let file = options.open(self.path)?;
            if !self.stub {
                self.size.map_or(Ok(()), |size| file.set_len(size))?;
            }
            file.write_all_at(&disk.blocks, 0)?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Says what a disk of `len` bytes holds, or `None` if it is blank at both ends.
fn describe(file: &File, len: u64) -> Result<Option<String>> {
    let mut bytes = vec![0; len.min(PROBED_BYTES) as usize];
    for offset in [0, len - bytes.len() as u64] {
        file.read_exact_at(&mut bytes, offset)?;
        match Superblock::parse(&bytes) {
            Ok(layout) => return Ok(Some(format!("the log of host {}", hex::encode(layout.host)))),
            Err(Error::Newer(_)) => return Ok(Some("a log of a newer format".into())),
            Err(_) if bytes.iter().any(|&byte| byte != 0) => return Ok(Some("data".into())),
            Err(_) => {}
        }
    }
    Ok(None)
}

/// Makes a host's keys, and formats its first disk. `key_name` is what the log calls the folder's
/// identity, and `passphrase` protects each secret key that is made.
pub fn provision(
    target: &Target<'_>,
    folder: &Path,
    name: &str,
    key_name: &str,
    passphrase: Option<&Passphrase>,
) -> Result<Host> {
    for name in [name, key_name] {
        ensure!(is_name(name), "cannot use the name {name:?}: {}", Denied::BadName);
    }
    let blocks = target.check()?;
    let admin = Admin::create(folder, passphrase)?;
    let mut roster = Roster::default();
    roster.add(&Member {
        name: key_name.into(),
        role: Role::Administrator,
        key: admin.public_key()?,
    })?;
    roster.add(&Member {
        name: "recovery".into(),
        role: Role::Recovery,
        key: admin.recovery(passphrase)?,
    })?;

    let mut random = keyfile::random()?;
    let root = random.key();
    let disk = format(blocks, name.into(), &root, roster, Inheritance::default(), &mut random)?;
    let host = Host { name: name.into(), root: root.public(), tls: disk.tls };
    files::make_private_folder(&admin.host_folder(&host.id()))?;
    admin.write_root_key(&admin.root_key_path(&host.id()), &root, passphrase)?;
    target.write(&disk)?;
    admin.add_host(&host)?;
    Ok(host)
}

/// Formats a disk that goes on from the last checkpoint of `old`, which is the old disk or its
/// archive. Returns the host, and the number of segments before the new disk. With `lose`, it goes
/// on even if the admin folder has seen a later checkpoint.
pub fn replace(target: &Target<'_>, mut old: Log, lose: bool) -> Result<(Host, u64)> {
    let admin = old.admin.clone().context("replacing a disk needs --admin DIR")?;
    let id = old.host_id();
    let root = admin.root_key(&id).context("that needs the host's root key")?;
    ensure!(root.public().fingerprint() == id, "root.key is not this host's");
    let blocks = target.check()?;

    let mut walk = Walk::quick_whole();
    let mut start = None;
    while let Some(step) = walk.next(&mut old)? {
        if let Step::Checkpoint(_, after) = step {
            start = after;
        }
    }
    old.ensure_no_fault(&walk).context("the old log does not verify: go on from its archive")?;
    let start =
        start.or_else(|| walk.absences.pop().map(|absence| absence.until)).unwrap_or_default();
    let size = start.tree.size();
    let checkpoint_file = admin.checkpoint_file(&id, None);
    let seen = checkpoint_file.read()?.map_or(0, |checkpoint| checkpoint.mark.size);
    ensure!(
        lose || seen <= size,
        "the host has signed {seen} segments, and this source ends at {size}: the rest would be \
         given up. Fetch them first, or go on with --give-up-unfetched"
    );

    let (name, roster) = (old.host_name().to_owned(), old.ledger.roster().clone());
    // The old ledger may take half of the new disk's ledger space. A longer one stays behind.
    let room = Superblock::plan(id, 0, blocks, 0)?.ledger.bytes() / 2;
    let past = old.ledger.inheritance(start, room, &root)?;
    let disk = format(blocks, name.clone(), &root, roster, past, &mut keyfile::random()?)
        .with_context(|| format!("cannot format {}", target.path.display()))?;
    target.write(&disk)?;
    let host = Host { name, root: root.public(), tls: disk.tls };
    admin.add_host(&host)?;
    if seen > size {
        checkpoint_file.forget()?;
    }
    if let Some(newest) = &walk.newest {
        checkpoint_file.keep(newest, &old.note(newest)?)?;
    }
    Ok((host, size))
}

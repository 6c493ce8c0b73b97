//! The start of a daemon's life: checks the disk, and begins an epoch.

use hk_abi::daemon::Brief;
use hk_abi::note::Value::Number;
use hk_store::Error;
use hk_store::keys::{Random, SecretKey};
use hk_store::ledger::Cause;

use crate::engine::disk::DiskFailed;
use crate::engine::notes::Notes;
use crate::engine::sealer::Sealer;
use crate::engine::store::Store;
use crate::engine::{Monitor, tpm};

/// Why the daemon will not run in this boot. It has written nothing to a disk that is not its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no log disk")]
    NoDisk,
    #[error("the log disk fails")]
    DiskFailed,
    #[error("the log disk is unformatted or foreign (`hkctl provision` formats one): {0}")]
    Superblock(Error),
    #[error("the log disk's state cannot be read: {0}")]
    State(Error),
    #[error("the log disk is foreign: it holds the log of another host than this image's")]
    OtherHost,
    #[error(
        "the log disk's keys are bound to another TPM or to other Secure Boot settings: put those \
         back, or run `hkctl unbind` on the disk"
    )]
    OtherTpm,
    #[error("the log disk is smaller than when it was formatted")]
    Shrunk,
    #[error("this boot image is version {running}, and version {confirmed} is confirmed")]
    OldImage { running: u64, confirmed: u64 },
    #[error(
        "the log disk's ledger is full: fetch the disk, and format it with `hkctl provision --continue`"
    )]
    LedgerFull,
}

impl From<DiskFailed> for Refusal {
    fn from(_: DiskFailed) -> Self {
        Self::DiskFailed
    }
}

pub(crate) fn open(
    monitor: &mut impl Monitor,
    brief: &Brief,
    notes: &mut Notes,
) -> Result<Sealer, Refusal> {
    if brief.disk_blocks == 0 {
        return Err(Refusal::NoDisk);
    }
    let (mut store, tpm_count) = Store::load(monitor, brief)?;
    check(&store, brief)?;
    let key = SecretKey::from_secret(&store.state.epoch_key).map_err(Refusal::State)?;

    // The seed moves on, durably, before anything is made from it. So even a board without
    // entropy never uses a key twice, wherever the power is cut.
    let mut random = Random::new(&store.state.seed, &monitor.entropy());
    store.state.seed = random.secret();
    store.touch();
    store.tpm = tpm::decide(brief, tpm_count, notes);
    store.bind(&mut random);
    store.commit(monitor)?;

    let state = &mut store.state;
    let (boot, cause) = match monitor.earlier_life() {
        Some(boot) => (boot, Cause::Restart),
        None if state.stopped => (state.boot + 1, Cause::Boot),
        None => (state.boot + 1, Cause::UncleanBoot),
    };
    if cause == Cause::UncleanBoot {
        notes.add("unclean_stop", &[("stopped_boot", Number(state.boot))]);
    }
    (state.boot, state.stopped) = (boot, false);
    let mut sealer = Sealer::new(store, key, random, monitor.now());
    sealer.begin_epoch(cause, monitor.now()).map_err(|_| Refusal::LedgerFull)?;
    sealer.store.commit(monitor)?;
    Ok(sealer)
}

fn check(store: &Store, brief: &Brief) -> Result<(), Refusal> {
    let (running, confirmed) = (brief.locked.image_version, store.state.confirmed_image);
    if ![[0; 32], store.layout.host].contains(&brief.locked.host_id) {
        Err(Refusal::OtherHost)
    } else if brief.disk_blocks < store.layout.entries.end() {
        Err(Refusal::Shrunk)
    } else if running < confirmed {
        Err(Refusal::OldImage { running, confirmed })
    } else {
        Ok(())
    }
}

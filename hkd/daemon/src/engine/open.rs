//! Opens the log when the daemon starts: checks the disk, and begins an epoch.

use hk_abi::daemon::BootInfo;
use hk_abi::note::Value::Number;
use hk_store::keys::{Random, SecretKey};
use hk_store::ledger::Cause;

use crate::engine::notes::Notes;
use crate::engine::store::Store;
use crate::engine::writer::Writer;
use crate::engine::{Monitor, Refusal, tpm};

pub(crate) fn open(
    monitor: &mut impl Monitor,
    boot_info: &BootInfo,
    notes: &mut Notes,
) -> Result<Writer, Refusal> {
    if boot_info.disk_blocks == 0 {
        return Err(Refusal::NoDisk);
    }
    let (mut store, tpm_count) = Store::load(monitor, boot_info)?;
    check(&store, boot_info)?;
    let key = SecretKey::from_secret(&store.state.epoch_key).map_err(Refusal::State)?;

    // The seed is replaced, durably, before anything is made from it. So even a board without
    // entropy never uses a key twice, wherever the power is cut.
    let mut random = Random::new(&store.state.seed, &monitor.entropy());
    store.state.seed = random.secret();
    store.mark_dirty();
    store.tpm = tpm::decide(boot_info, tpm_count, notes);
    store.bind(&mut random);
    store.commit(monitor)?;

    let state = &mut store.state;
    let (boot, cause) = match monitor.restarted_boot() {
        Some(boot) => (boot, Cause::Restart),
        None if state.stopped => (state.boot + 1, Cause::Boot),
        None => (state.boot + 1, Cause::UncleanBoot),
    };
    if cause == Cause::UncleanBoot {
        notes.add("unclean_stop", &[("stopped_boot", Number(state.boot))]);
    }
    (state.boot, state.stopped) = (boot, false);
    let mut writer = Writer::new(store, key, random, monitor.now());
    writer.begin_epoch(cause, monitor.now()).map_err(|_| Refusal::LedgerFull)?;
    writer.store.commit(monitor)?;
    Ok(writer)
}

fn check(store: &Store, boot_info: &BootInfo) -> Result<(), Refusal> {
    let (running, confirmed) = (boot_info.locked.image_version, store.state.confirmed_image);
    if ![[0; 32], store.layout.host].contains(&boot_info.locked.host_id) {
        Err(Refusal::OtherHost)
    } else if boot_info.disk_blocks < store.layout.entries.end() {
        Err(Refusal::Shrunk)
    } else if running < confirmed {
        Err(Refusal::OldImage { running, confirmed })
    } else {
        Ok(())
    }
}

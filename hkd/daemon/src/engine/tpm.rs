//! Whether this boot binds the disk's secrets to the TPM, and what the TPM's counter shows.

use hk_abi::daemon::{BootInfo, Tpm, weakness};
use hk_abi::locked::flags;
use hk_abi::note::Value::Number;
use hk_store::binding::Binding;
use hk_store::keys::{Random, Secret};

use crate::engine::notes::Notes;
use crate::engine::store::Store;

/// Returns the TPM to bind to in this boot, if any, and notes any change. `stored` is the count in
/// the commit that was loaded, if that was bound.
pub(crate) fn decide(boot_info: &BootInfo, stored: Option<u64>, notes: &mut Notes) -> Option<Tpm> {
    let Tpm { previous, count, .. } = boot_info.tpm;
    // Locking the firmware changes the TPM's key, so a trial must not bind.
    let is_settled = stored.is_some() || boot_info.weaknesses & weakness::UNLOCKED_LOADER == 0;
    let binds = is_settled && boot_info.tpm.has_key() && boot_info.locked.has(flags::BIND_KEYS);
    match (stored, binds) {
        (None, false) => {}
        (None, true) if previous == 0 => notes.add("keys_bound", &[]),
        (None, true) => notes.add("keys_bound_again", &[("tpm_count", Number(previous))]),
        (Some(_), false) => notes.add("keys_unbound", &[]),
        // After a crash of the daemon, the disk has this boot's count already.
        (Some(stored), true) if stored == previous || stored == count => {}
        (Some(stored), true) => notes.add(
            "tpm_count_differs",
            &[("tpm_count", Number(previous)), ("disk_count", Number(stored))],
        ),
    }
    binds.then_some(boot_info.tpm)
}

impl Store {
    /// Makes a new binding, which today's recovery keys open. A new epoch then writes both slots.
    pub fn bind(&mut self, random: &mut Random) {
        let roster = &self.state.roster;
        let bind = |tpm: Tpm| Binding::new(&Secret::new(tpm.key), tpm.count, roster, random);
        self.binding = self.tpm.map(bind);
    }
}

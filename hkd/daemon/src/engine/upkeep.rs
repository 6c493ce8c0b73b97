//! When the consumer does the work that is not recording: clearing the dump's area, migrating the
//! disk, and erasing what is pruned. Each of the last two waits for the first.

use hk_abi::note::Value::Number;
use hk_store::layout::Region;

use crate::engine::disk::DiskFailed;
use crate::engine::dump::{self, Dump};
use crate::engine::store::Store;
use crate::engine::{Consumer, Monitor, SECOND, erase};

/// By this time in a boot that records, a new boot image has replaced the one before it.
const TRIAL_NANOS: u64 = 600 * SECOND;
const ERASE_RETRY_NANOS: u64 = 60 * SECOND;

pub(crate) struct Upkeep {
    /// An earlier boot's dump that is not yet wholly stored.
    dump: Option<Dump>,
    /// The dump's area is wiped, and the monitor may use it.
    area_is_clear: bool,
    /// Pruned entries are not erased before this time.
    erase_at: u64,
}

impl Upkeep {
    pub fn new(monitor: &mut impl Monitor, store: &Store) -> Result<Self, DiskFailed> {
        Ok(Self { dump: Dump::find(monitor, store)?, area_is_clear: false, erase_at: 0 })
    }

    pub fn dump_waits(&self) -> bool {
        self.dump.is_some()
    }
}

impl<M: Monitor> Consumer<M> {
    /// Tells the monitor that the log is open, with no room for a dump if an earlier one must wait.
    pub(crate) fn start_upkeep(&mut self) -> Result<(), DiskFailed> {
        let is_clear = self.clear_dump_area()?;
        let store = &mut self.sealer.store;
        if !is_clear {
            self.monitor.opened(Region { blocks: 0, ..store.dump_area() }, store.state.boot);
        } else if store.is_new() || store.binding.is_some() {
            // No image that knows only format 1 runs on a server, so none needs the disk as it is.
            store.migrate();
        }
        Ok(())
    }

    /// Stores and wipes an earlier boot's dump, and then gives the area to the monitor. Returns
    /// false while the store has no room for the dump.
    pub(crate) fn clear_dump_area(&mut self) -> Result<bool, DiskFailed> {
        let Self { monitor, sealer, upkeep, notes, .. } = self;
        if !upkeep.area_is_clear && dump::clear_area(monitor, sealer, &mut upkeep.dump, notes)? {
            monitor.opened(sealer.store.layout.dump_area(), sealer.store.state.boot);
            upkeep.area_is_clear = true;
        }
        Ok(upkeep.area_is_clear)
    }

    /// Takes a disk that is in use to format 2. A daemon of format 1 cannot open it then, so this
    /// waits until the loader can no longer fall back to such a daemon's image.
    pub(crate) fn migrate_if_proven(&mut self, is_stopping: bool) {
        let is_proven =
            self.sealer.is_recording && (is_stopping || self.monitor.now() >= TRIAL_NANOS);
        if is_proven && self.upkeep.area_is_clear {
            self.sealer.store.migrate();
        }
    }

    /// A dump that waits may hold pruned records too, so no erasure is complete before it is wiped.
    pub(crate) fn erasing_due(&self) -> Option<u64> {
        // An erasure whose last commit failed looks done, and is not yet.
        let is_due = erase::is_due(&self.sealer.store) || self.sealer.store.is_dirty();
        (is_due && self.upkeep.area_is_clear).then_some(self.upkeep.erase_at)
    }

    /// Erases one piece. The store must have nothing uncommitted.
    pub(crate) fn erase(&mut self) {
        if !erase::is_due(&self.sealer.store) {
            return;
        }
        let until = [("until", Number(self.sealer.store.state.start))];
        match erase::next_piece(&mut self.monitor, &mut self.sealer.store) {
            Ok(false) => {}
            Ok(true) => self.notes.add("erased", &until),
            Err(DiskFailed) => {
                self.notes.add("erase_failed", &until);
                self.upkeep.erase_at = self.monitor.now() + ERASE_RETRY_NANOS;
            }
        }
    }
}

//! The consumer's work other than recording: clearing the dump's area, migrating the disk, and
//! erasing what is pruned. The last two wait for the first.

use hk_abi::note::Value::Number;
use hk_store::layout::Region;

use crate::engine::disk::DiskFailed;
use crate::engine::dump::{self, Dump};
use crate::engine::notes::Notes;
use crate::engine::store::Store;
use crate::engine::writer::Writer;
use crate::engine::{Monitor, SECOND, erase};

/// The time by which a boot that records has ended its image's trial.
const TRIAL_NANOS: u64 = 600 * SECOND;
const ERASE_RETRY_NANOS: u64 = 60 * SECOND;

pub(crate) struct Maintenance {
    /// An earlier boot's dump that is not yet wholly stored.
    dump: Option<Dump>,
    /// Whether the dump's area is wiped, so that the monitor may use it.
    area_is_clear: bool,
    /// Pruned entries are not erased before this time.
    erase_at: u64,
}

impl Maintenance {
    pub fn new(monitor: &mut impl Monitor, store: &Store) -> Result<Self, DiskFailed> {
        Ok(Self { dump: Dump::find(monitor, store)?, area_is_clear: false, erase_at: 0 })
    }

    pub fn dump_waits(&self) -> bool {
        self.dump.is_some()
    }

    /// Tells the monitor that the log is open, with no room for a dump if an earlier one must wait.
    pub fn start(
        &mut self,
        monitor: &mut impl Monitor,
        writer: &mut Writer,
        notes: &mut Notes,
    ) -> Result<(), DiskFailed> {
        let is_clear = self.clear_dump_area(monitor, writer, notes)?;
        let store = &mut writer.store;
        if !is_clear {
            monitor.opened(Region { blocks: 0, ..store.dump_area() }, store.state.boot);
        } else if store.is_new() || store.binding.is_some() {
            // No image that knows only format 1 runs on a server, so none needs the disk as it is.
            store.migrate();
        }
        Ok(())
    }

    /// Stores and wipes an earlier boot's dump, and then gives the area to the monitor. Returns
    /// false while the store has no room for the dump.
    pub fn clear_dump_area(
        &mut self,
        monitor: &mut impl Monitor,
        writer: &mut Writer,
        notes: &mut Notes,
    ) -> Result<bool, DiskFailed> {
        if !self.area_is_clear && dump::clear_area(monitor, writer, &mut self.dump, notes)? {
            monitor.opened(writer.store.layout.dump_area(), writer.store.state.boot);
            self.area_is_clear = true;
        }
        Ok(self.area_is_clear)
    }

    /// Takes a disk that is in use to format 2. A daemon of format 1 cannot open it then, so this
    /// waits until the loader can no longer fall back to such a daemon's image.
    pub fn migrate_if_proven(&self, writer: &mut Writer, now: u64, is_stopping: bool) {
        let is_proven = writer.is_recording && (is_stopping || now >= TRIAL_NANOS);
        if is_proven && self.area_is_clear {
            writer.store.migrate();
        }
    }

    /// When to erase next, if anything is left. A dump that waits may hold pruned records too, so
    /// erasing waits until it is wiped.
    pub fn erasing_due(&self, store: &Store) -> Option<u64> {
        // An erasure whose last commit failed looks done, and is not yet.
        let is_due = erase::is_due(store) || store.is_dirty();
        (is_due && self.area_is_clear).then_some(self.erase_at)
    }

    /// Erases one piece. The store must have nothing uncommitted.
    pub fn erase(&mut self, monitor: &mut impl Monitor, store: &mut Store, notes: &mut Notes) {
        if !erase::is_due(store) {
            return;
        }
        let until = [("until", Number(store.state.start))];
        match erase::next_piece(monitor, store) {
            Ok(false) => {}
            Ok(true) => notes.add("erased", &until),
            Err(DiskFailed) => {
                notes.add("erase_failed", &until);
                self.erase_at = monitor.now() + ERASE_RETRY_NANOS;
            }
        }
    }
}

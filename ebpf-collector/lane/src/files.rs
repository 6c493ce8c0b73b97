//! Describes each file and socket to a lane's reader on first use, and again when it changes.

use hk_record::collector::setup::{MAX_RULE_PATH_BYTES, Setup, rule_flags};
use hk_record::{Body, File, Slot};

use crate::kernel::same;
use crate::lane::append;
use crate::{Appender, Buffer, Kernel};

/// All that a description depends on. Memory is soon reused for another file, so addresses alone
/// are not enough. The last word is a revision, which grows whenever any path may have changed.
pub type FileKey = [u64; 7];

/// A file or a socket that cannot go away while it is used.
pub trait Object: Copy {
    /// Its slot and its key, unless there is nothing to describe.
    fn key(self) -> Option<(Slot, FileKey)>;
    /// Returns a [`Body::File`] or a [`Body::Socket`].
    fn describe(self, slot: Slot, buffer: &mut Buffer) -> Option<Body<'_>>;

    /// Whether its path is what it was in that revision.
    fn is_unmoved_since(self, _revision: u64) -> bool {
        false
    }

    /// Its [`rule_flags`], given its description.
    fn rules(self, setup: &Setup, file: &File<'_>) -> u16 {
        rules_for(setup, file.path)
    }
}

pub(crate) struct Files([Known; Slot::MAX as usize + 1]);

#[repr(C)]
struct Known {
    key: FileKey,
    /// The generation in which it was last described.
    generation: u32,
    rules: u16,
}

impl Known {
    #[inline(always)]
    fn is(&self, [a, b, c, d, e, f, g]: FileKey, generation: u32) -> bool {
        let [h, i, j, k, l, m, n] = self.key;
        same(&[h, i, j, k], [a, b, c, d])
            && same(&[l, m, n, self.generation.into()], [e, f, g, generation.into()])
    }
}

impl<K: Kernel> Appender<K> {
    /// The slot by which a record refers to the object, which is described first if need be.
    #[inline(always)]
    pub fn slot_of(&mut self, object: impl Object) -> Option<Slot> {
        self.known_slot(object).or_else(|| self.learn(object, true))
    }

    /// The object's slot, if the reader has its description already.
    #[inline(always)]
    pub fn known_slot(&mut self, object: impl Object) -> Option<Slot> {
        let ((slot, key), state) = (object.key()?, self.guard.state());
        state.files.0[usize::from(slot)].is(key, state.generation).then_some(slot)
    }

    /// Gives the object its slot, with or without a record.
    #[inline(never)]
    fn learn(&mut self, object: impl Object, describes: bool) -> Option<Slot> {
        // The key is read first, so that a rename during the description makes it stale.
        let (slot, key) = object.key()?;
        let (lane, state) = (self.guard.lane, self.guard.state());
        let known = &mut state.files.0[usize::from(slot)];
        let (mut then, [.., revision]) = (key, known.key);
        then[6] = revision;
        if known.is(then, if describes { state.generation } else { known.generation })
            && object.is_unmoved_since(revision)
        {
            known.key = key;
            return Some(slot);
        }
        let body = object.describe(slot, &mut state.paths[0])?;
        let rules = if let Body::File(file) = &body { object.rules(K::setup(), file) } else { 0 };
        let generation = if describes { state.generation } else { 0 };
        state.files.0[usize::from(slot)] = Known { key, generation, rules };
        if describes {
            append(lane, &mut state.writer, &mut state.elapsed, &body);
        }
        Some(slot)
    }

    /// The [`rule_flags`] of the file in a slot.
    #[inline(always)]
    pub fn slot_rules(&mut self, slot: Option<Slot>) -> u16 {
        slot.map_or(0, |slot| self.guard.state().files.0[usize::from(slot)].rules)
    }

    /// The [`rule_flags`] of an object. It needs no open lane, and writes no record.
    pub fn rules_of(object: impl Object) -> u16 {
        let Some(mut appender) = Self::lock() else { return 0 };
        let slot = object.key().and_then(|(slot, key)| {
            let known = &appender.guard.state().files.0[usize::from(slot)];
            if known.is(key, known.generation) { Some(slot) } else { appender.learn(object, false) }
        });
        appender.slot_rules(slot)
    }

    /// The [`rule_flags`] of a name below a folder, by its spelling. It writes no record.
    pub fn rules_of_name(&mut self, folder: impl Object, name: &[u8]) -> u16 {
        let Some(Body::File(folder)) = folder.describe(0, &mut self.guard.state().paths[0]) else {
            return 0;
        };
        let folder = folder.path.strip_suffix(b"/").unwrap_or(folder.path);
        let name =
            name.strip_prefix(b"./").unwrap_or(name).iter().skip_while(|&&byte| byte == b'/');
        // No rule can tell two paths apart that agree this far.
        let mut start = [0; MAX_RULE_PATH_BYTES + 1];
        let bytes = folder.iter().chain(b"/").chain(name);
        let len = start.iter_mut().zip(bytes).map(|(to, &byte)| *to = byte).fold(0, |n, ()| n + 1);
        rules_for(K::setup(), start.get(..len).unwrap_or_default())
    }
}

/// The [`rule_flags`] that the settings give to a path.
pub fn rules_for(setup: &Setup, path: &[u8]) -> u16 {
    let covers = |folder| matches!(path.strip_prefix(folder), Some([] | [b'/', ..]));
    let rules = setup.rules().iter().filter(|rule| covers(rule.path()));
    let flags = rules.fold(0, |flags, rule| flags | rule.flags);
    if flags & rule_flags::NOT_APP_LOG != 0 { flags & !rule_flags::APP_LOG } else { flags }
}

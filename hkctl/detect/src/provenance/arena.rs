//! A vector whose items keep their ids when others are removed. An id is never reused.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

/// Items stored contiguously in order of id, so that memory is proportional to their number.
#[derive(Debug)]
pub struct Arena<T> {
    items: Vec<T>,
    /// The ids that survived the last [`Self::retain`], and the index of each in `items`.
    old_ids: Vec<usize>,
    old_places: FxHashMap<usize, usize>,
    /// The id of the first item that was pushed since then. Later ids are consecutive.
    first_new: usize,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            old_ids: Vec::new(),
            old_places: FxHashMap::default(),
            first_new: 1,
        }
    }
}

impl<T> Arena<T> {
    pub fn push(&mut self, item: T) -> usize {
        self.items.push(item);
        self.next_id() - 1
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn has(&self, id: usize) -> bool {
        self.place(id).is_some_and(|place| place < self.items.len())
    }

    /// The ids of all items, the oldest first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        self.old_ids.iter().copied().chain(self.first_new..self.next_id())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(usize, &mut T) -> bool) {
        let next = self.next_id();
        let mut ids = std::mem::take(&mut self.old_ids).into_iter().chain(self.first_new..next);
        self.items.retain_mut(|item| {
            let kept = ids.next().filter(|&id| keep(id, item));
            self.old_ids.extend(kept);
            kept.is_some()
        });
        self.old_places.clear();
        self.old_places.extend(self.old_ids.iter().copied().zip(0..));
        self.first_new = next;
    }

    fn next_id(&self) -> usize {
        self.first_new + self.items.len() - self.old_ids.len()
    }

    #[inline]
    fn place(&self, id: usize) -> Option<usize> {
        match id.checked_sub(self.first_new) {
            Some(since) => Some(self.old_ids.len() + since),
            None => self.old_places.get(&id).copied(),
        }
    }
}

const DROPPED: &str = "an id is dropped together with its thing";

impl<T> Index<usize> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: usize) -> &T {
        &self.items[self.place(id).expect(DROPPED)]
    }
}

impl<T> IndexMut<usize> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, id: usize) -> &mut T {
        let place = self.place(id).expect(DROPPED);
        &mut self.items[place]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn things_keep_their_ids_when_others_are_dropped() {
        let mut arena = Arena::default();
        for round in 1..4 {
            for _ in 0..10 {
                let id = arena.push(0);
                arena[id] = id;
            }
            arena.retain(|id, _| id % (round + 1) != 0);
        }
        assert_eq!(arena.push(31), 31);
        let ids = Vec::from_iter(arena.ids());
        assert_eq!(ids, [1, 5, 7, 11, 13, 14, 17, 19, 21, 22, 23, 25, 26, 27, 29, 30, 31]);
        assert!(ids.iter().all(|&id| arena[id] == id));
        assert!((0..40).all(|id| arena.has(id) == ids.contains(&id)));
    }
}

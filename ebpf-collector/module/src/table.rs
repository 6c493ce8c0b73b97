//! A hash table with a lock for each bucket.

use core::ptr::NonNull;

use crate::linux::cell::Shared;
use crate::linux::sys;

const BUCKETS: usize = 1024;

pub type Key = (u64, u32);

struct Node<V> {
    next: Link<V>,
    key: Key,
    value: V,
}

type Link<V> = Option<NonNull<Node<V>>>;

pub struct Table<V>([Shared<Link<V>>; BUCKETS]);

impl<V> Table<V> {
    pub const fn new() -> Self {
        Self([const { Shared::new(None) }; BUCKETS])
    }

    /// Gives `act` the link to the key's node, or else the empty link at the bucket's end.
    fn with_link<R>(&self, key: Key, act: impl FnOnce(&mut Link<V>) -> R) -> R {
        self.0[key.0 as usize % BUCKETS].with(|mut link| {
            // SAFETY: the bucket owns its nodes, and its lock is held.
            while let Some(node) = link.map(|mut node| unsafe { node.as_mut() })
                && node.key != key
            {
                link = &mut node.next;
            }
            act(link)
        })
    }

    /// Changes a value in place. This works in any context.
    pub fn update<R>(&self, key: Key, act: impl FnOnce(&mut V) -> R) -> Option<R> {
        // SAFETY: the bucket owns its nodes, and its lock is held.
        self.with_link(key, |link| link.map(|mut node| act(unsafe { &mut node.as_mut().value })))
    }

    /// Like [`Table::insert`], but replaces a value that the key has.
    pub fn set(&self, key: Key, mut value: V, most: usize) {
        // The old value is dropped outside the lock.
        if self.update(key, |old| core::mem::swap(old, &mut value)).is_none() {
            self.insert(key, value, most);
        }
    }

    /// Adds a value, unless the key has one or memory is short. If the bucket has `most` values
    /// already, its oldest goes. The caller must be preemptible, as for [`Table::remove`].
    pub fn insert(&self, key: Key, value: V, most: usize) {
        let Some(new) =
            NonNull::new(sys::hk_allocate(size_of::<Node<V>>(), false).cast::<Node<V>>())
        else {
            return;
        };
        // SAFETY: the memory is new.
        unsafe { new.write(Node { next: None, key, value }) };
        let spare = self.0[key.0 as usize % BUCKETS].with(|first| {
            let (mut link, mut count) = (&mut *first, 0);
            // SAFETY: the bucket owns its nodes, its lock is held, and the new one is nobody's.
            unsafe {
                while let Some(mut node) = *link {
                    if node.as_ref().key == key {
                        return Some(new);
                    }
                    (link, count) = (&mut node.as_mut().next, count + 1);
                }
                *link = Some(new);
                let oldest = first.filter(|_| count >= most)?;
                *first = oldest.as_ref().next;
                Some(oldest)
            }
        });
        drop(spare.map(free));
    }

    pub fn remove(&self, key: Key) -> Option<V> {
        let node = self.with_link(key, |link| {
            let node = (*link)?;
            // SAFETY: the bucket owns its nodes, and its lock is held.
            *link = unsafe { node.as_ref() }.next;
            Some(node)
        });
        node.map(free)
    }
}

fn free<V>(node: NonNull<Node<V>>) -> V {
    // SAFETY: it came from `hk_allocate`, and no bucket has it.
    unsafe {
        let value = node.read().value;
        sys::kvfree(node.as_ptr().cast());
        value
    }
}

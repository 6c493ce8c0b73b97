//! The cgroups of a thread. Everything here needs interrupts masked.

use hk_record::collector::setup::Field;

use super::layout::{Cgroup, Cgroups, constant};
use super::sys;
use crate::device::offset;

/// No host has more hierarchies of cgroup v1.
const MAX_HIERARCHIES: usize = 32;
const MAX_NAME_BYTES: usize = 255;

impl Cgroup {
    /// A long path loses its end. Returns its length.
    fn write_path(self, buffer: &mut [u8]) -> usize {
        let ancestors = (self.address() + u64::from(constant!(CGROUP_ANCESTORS))) as *const Self;
        let mut len = 0;
        for level in 1..=(self.level() as usize).min(buffer.len() / 2) {
            // SAFETY: a cgroup lists its ancestors and itself by level, and keeps them alive.
            let name =
                unsafe { sys::string(ancestors.add(level).read().node().name(), MAX_NAME_BYTES) };
            len = sys::append(buffer, len, &[b"/", name]);
        }
        len
    }
}

impl Cgroups {
    /// The link to a hierarchy is freed at once when that is unmounted, so each read may fail.
    fn of_version_1(self) -> impl Iterator<Item = Cgroup> {
        let head = self.links() as u64;
        let next = move |at: &u64| sys::peek(*at).filter(|&next| next != head);
        core::iter::successors(next(&head), next).take(MAX_HIERARCHIES).filter_map(move |at| {
            let link = at.wrapping_sub(offset(Field::CgroupLinkList).into());
            let member = |field| sys::peek(link.wrapping_add(offset(field).into()));
            let cgroup = member(Field::CgroupLinkCgroup)?;
            let is_ours = member(Field::CgroupLinkSet)? == self.address();
            // SAFETY: the link is this set's, and RCU keeps even the root of a hierarchy that goes.
            is_ours.then(|| unsafe { Cgroup::at(cgroup) })?
        })
    }

    /// Its path in the unified hierarchy, and then a line for each other that it has.
    pub fn paths(self, buffer: &mut [u8]) -> &[u8] {
        let unified = self.unified();
        let mut len = match unified.write_path(buffer) {
            0 => sys::append(buffer, 0, &[b"/"]),
            len => len,
        };
        for cgroup in self.of_version_1().filter(|&cgroup| cgroup != unified && cgroup.level() != 0)
        {
            let Some((lines, [newline, rest @ ..])) = buffer.split_at_mut_checked(len) else {
                break;
            };
            let new = cgroup.write_path(rest);
            if !lines.split(|&byte| byte == b'\n').any(|line| line == sys::first(rest, new)) {
                (*newline, len) = (b'\n', len + 1 + new);
            }
        }
        sys::first(buffer, len)
    }
}

//! The way from the pool to the staging ring.

mod circle;
mod lane;
mod notes;
mod ring;

use alloc::vec::Vec;
use core::mem::offset_of;

use hk_abi::Status;
use hk_abi::linux::{END_ZEROS, Handoff};
use hk_abi::locked::SealMode;
use hk_abi::seal::{HEADER_BYTES, MAX_BYTES, Method, Origin, SealHeader};
use hk_board::Span;
use zerocopy::IntoBytes;

use self::circle::Circle;
use self::lane::Lane;
use self::notes::Allowance;
pub use self::notes::Violation;
use self::ring::{Claimant, Ring};
use crate::PAGE;
use crate::boot::Layout;
use crate::hardware::{Hardware, Invalidation, Va};

/// What Linux asks to have sealed. Every field is a claim.
#[derive(Clone, Copy, Debug)]
pub struct SealRequest {
    pub lane: usize,
    pub end: u64,
    pub copy: bool,
    pub kinds: u16,
    pub pids: u64,
    pub wall_offset: i64,
}

/// How Linux has mapped the pool, as far as the monitor can know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mapping {
    NotYet,
    /// By the first kernel, which was honest when it said so.
    Only(Va),
    /// A later kernel's word is not taken.
    Unknown,
}

pub struct Log {
    mode: SealMode,
    mapping: Mapping,
    pool: Span,
    lanes: Vec<Lane>,
    /// The headers of seals whose pages are flipped and not yet packed, oldest first. Each holds
    /// a page at least, so there is always a slot.
    flipped: Circle,
    flipped_count: u64,
    packed_count: u64,
    pub ring: Ring,
    generation: u32,
    pub wall_offset: i64,
    pub last_seal: u64,
    /// Set for a power-off: what was sealed after its drain would be lost.
    pub closed: bool,
    pub violations: Allowance,
}

impl Log {
    pub fn new(hw: &impl Hardware, layout: &Layout, stage2: u64, mode: SealMode) -> Self {
        let limits = layout.handoff.start + offset_of!(Handoff, limits) as u64;
        let lane = |index: u64| {
            let pages = Span::new(layout.pool.start + index * layout.lane_bytes, layout.lane_bytes);
            Lane::new(hw, pages, limits + 8 * index, stage2)
        };
        Self {
            mode,
            mapping: Mapping::NotYet,
            pool: layout.pool,
            lanes: (0..layout.pool.len() / layout.lane_bytes).map(lane).collect(),
            flipped: Circle(layout.flipped),
            flipped_count: 0,
            packed_count: 0,
            ring: Ring::new(layout.staging),
            generation: 0,
            wall_offset: 0,
            last_seal: 0,
            closed: false,
            violations: Allowance::default(),
        }
    }

    pub fn is_registered(&self) -> bool {
        self.mapping != Mapping::NotYet
    }

    pub fn register(&mut self, hw: &impl Hardware, address: Va) -> Result<(), Status> {
        if !address.0.is_multiple_of(PAGE) || address.0.checked_add(self.pool.len()).is_none() {
            return Err(Status::BadArgument);
        }
        if !self.is_registered() {
            self.mapping = Mapping::Only(address);
            return Ok(());
        }
        if !(0..self.lanes.len()).all(|lane| self.snapshot(hw, lane)) {
            return Err(Status::Busy);
        }
        // The new kernel starts on clean pages, past whatever the old one left.
        for lane in &mut self.lanes {
            let written = lane.written(hw);
            if written > lane.sealed {
                lane.sealed = (written + END_ZEROS as u64).next_multiple_of(PAGE).min(lane.limit());
                lane.give_back(hw, lane.sealed);
            }
        }
        self.mapping = Mapping::Unknown;
        self.next_generation().map(drop)
    }

    pub fn next_generation(&mut self) -> Result<u32, Status> {
        let next = self.generation.checked_add(1).filter(|_| self.is_registered());
        self.generation = next.ok_or(Status::BadState)?;
        Ok(self.generation)
    }

    /// The position up to which a lane is sealed.
    pub fn sealed(&self, lane: usize) -> u64 {
        self.lanes.get(lane).map_or(0, |lane| lane.sealed)
    }

    /// The position up to which a lane holds data.
    pub fn written(&self, hw: &impl Hardware, lane: usize) -> u64 {
        self.lanes.get(lane).map_or(0, |lane| lane.written(hw))
    }

    /// Returns the position at which Linux goes on writing.
    pub fn seal(&mut self, hw: &impl Hardware, request: SealRequest) -> Result<u64, Status> {
        if !self.is_registered() || self.closed {
            return Err(Status::BadState);
        }
        let lane = self.lanes.get(request.lane).ok_or(Status::BadArgument)?;
        let len = request.end.saturating_sub(lane.sealed);
        if request.end > lane.limit() || len > MAX_BYTES as u64 {
            return Err(Status::BadArgument);
        }
        if len == 0 {
            return Ok(lane.sealed);
        }
        let mut header = SealHeader {
            len: len as u32,
            kinds: request.kinds,
            pids: request.pids,
            wall_offset: request.wall_offset,
            ..self.header(request.lane, lane)
        };
        // Another CPU may be writing to its last page, so that page cannot be taken away.
        let is_own = request.lane == hw.cpu();
        let wants_copy = request.copy || !is_own || self.mode == SealMode::Copy;
        let copies = wants_copy && self.make_room(hw, header.len);
        if !copies && !is_own {
            return Err(Status::Busy);
        }

        let lane = self.lanes.get_mut(request.lane).ok_or(Status::BadArgument)?;
        if copies {
            (header.method, header.sealed) = (Method::Copy as u8, hw.now());
            stage(hw, &mut self.ring, lane, header);
            lane.sealed = request.end;
            lane.give_back(hw, request.end);
        } else {
            let pages = &lane.close(hw, request.end);
            let (method, invalidation) = match (self.mode, self.mapping) {
                (SealMode::Flip, Mapping::Only(mapped_at)) => (
                    Method::Flip,
                    Invalidation::Pages { pages, pool_start: self.pool.start, mapped_at },
                ),
                _ => (Method::FlipStrict, Invalidation::Everything),
            };
            hw.invalidate(invalidation);
            (header.method, header.sealed) = (method as u8, hw.now());
            self.flipped.write(hw, self.flipped_count * HEADER_BYTES as u64, header.as_bytes());
            self.flipped_count += 1;
        }
        // A record that its own CPU had begun may be older than another CPU's seal.
        lane.opened = if is_own { header.sealed } else { lane.last_seal };
        lane.last_seal = header.sealed;
        self.last_seal = header.sealed;
        self.wall_offset = request.wall_offset;
        Ok(lane.sealed)
    }

    /// Copies what Linux has written and not sealed, trusting neither its position nor its
    /// mappings, and without disturbing its writer. False if the ring has no room yet.
    pub fn snapshot(&mut self, hw: &impl Hardware, index: usize) -> bool {
        let Some(lane) = self.lanes.get(index) else { return true };
        let written = lane.written(hw).min(lane.sealed + MAX_BYTES as u64);
        let contents = (written, lane.checksum(hw, written));
        if written == lane.sealed || contents == lane.last_snapshot {
            return self.make_room(hw, 0);
        }
        // The last record may end in zeros.
        let end = (written + END_ZEROS as u64).min(lane.limit());
        let header = SealHeader {
            len: (end - lane.sealed).min(MAX_BYTES as u64) as u32,
            method: Method::Snapshot as u8,
            kinds: !0,
            pids: !0,
            ..self.header(index, lane)
        };
        let fits = self.make_room(hw, header.len);
        if let Some(lane) = self.lanes.get_mut(index).filter(|_| fits) {
            stage(hw, &mut self.ring, lane, SealHeader { sealed: hw.now(), ..header });
            lane.last_snapshot = contents;
        }
        fits
    }

    fn header(&self, index: usize, lane: &Lane) -> SealHeader {
        SealHeader {
            origin: Origin::Linux as u8,
            lane: index as u16,
            opened: lane.opened,
            position: lane.sealed,
            generation: self.generation,
            wall_offset: self.wall_offset,
            ..SealHeader::default()
        }
    }

    /// Whether `len` bytes can be staged now, behind every earlier seal.
    fn make_room(&mut self, hw: &impl Hardware, len: u32) -> bool {
        while self.pack_one(hw) {}
        !self.has_flipped() && self.ring.has_room(Claimant::Linux, len)
    }

    /// How many seals have been flipped in this boot.
    pub fn flips(&self) -> u64 {
        self.flipped_count
    }

    /// Whether the first `flips` of them are in the ring.
    pub fn has_packed(&self, flips: u64) -> bool {
        self.packed_count >= flips
    }

    fn has_flipped(&self) -> bool {
        !self.has_packed(self.flipped_count)
    }

    /// Whether anything sealed is not durable yet.
    pub fn has_backlog(&self) -> bool {
        self.has_flipped() || self.ring.released < self.ring.staged
    }

    /// Moves the oldest flipped seal into the ring and returns its pages, if there is one and room.
    pub fn pack_one(&mut self, hw: &impl Hardware) -> bool {
        if !self.has_flipped() {
            return false;
        }
        let mut header = SealHeader::default();
        hw.read(
            self.flipped.address(self.packed_count * HEADER_BYTES as u64),
            header.as_mut_bytes(),
        );
        let Some(lane) = self.lanes.get_mut(usize::from(header.lane)) else { return false };
        if !self.ring.has_room(Claimant::Linux, header.len) {
            return false;
        }
        stage(hw, &mut self.ring, lane, header);
        lane.give_back(hw, (header.position + u64::from(header.len)).next_multiple_of(PAGE));
        self.packed_count += 1;
        true
    }
}

fn stage(hw: &impl Hardware, ring: &mut Ring, lane: &Lane, header: SealHeader) {
    ring.push(hw, header, |ring, mut position| {
        for span in lane.pages.spans(header.position..header.position + u64::from(header.len)) {
            // Linux picks its own cache attributes, so its bytes may be behind a stale line.
            hw.synchronise(span);
            ring.copy_in(hw, position, span);
            position += span.len();
        }
    });
}

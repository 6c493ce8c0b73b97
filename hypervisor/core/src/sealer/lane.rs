//! One CPU's ring of pool pages, who owns each, and the outbox of its seals.
//!
//! ```text
//!   returned            sealed                    returned + size
//!      │ flipped, or      │ open: Linux's, and        │
//!      │ copied and zero  │ zero until it writes      │
//! ```
//!
//! The outbox is the monitor's. It holds each seal's header, and then its bytes unless they were
//! flipped, in which case they stay in their pages until they are packed.

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use hk_abi::Status;
use hk_abi::linux::{END_ZEROS, Handoff, Summary};
use hk_abi::locked::SealMode;
use hk_abi::seal::{HEADER_BYTES, MAX_BYTES, Method, Origin, SealHeader};
use hk_platform::setup::{OUTBOX_BYTES, Setup};
use hk_platform::translation::DESCRIPTOR;
use hk_platform::{Bus, PAGE, Span};
use zerocopy::IntoBytes;

use super::ring_buffer::RingBuffer;
use super::shared::Shared;
use crate::hardware::{Hardware, Invalidation, Protect, Va};
use crate::sync::Lock;

/// Everything in an outbox is padded to this, so a header is never split at the end.
const HEADER: u64 = HEADER_BYTES as u64;

/// What Linux asks to have sealed. No field is trusted.
#[derive(Clone, Copy, Debug)]
pub struct SealRequest {
    pub lane: usize,
    pub end: u64,
    pub copy: bool,
    /// Whether the lane's next bytes are to join these, under one header.
    pub has_more: bool,
    pub summary: Summary,
}

/// The positions up to which a lane's seals have their headers, and up to which it holds data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    pub sealed: u64,
    pub written: u64,
}

/// A run of seals in an outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pending {
    start: u64,
    end: u64,
}

impl Pending {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

/// How Linux has mapped the pool, as far as the monitor can know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mapping {
    #[default]
    NotYet,
    /// At this address alone, says the first kernel, which was still trusted then.
    Only(Va),
    /// Anywhere: a later kernel is not trusted to say.
    Unknown,
}

/// One CPU's part of the pool.
pub struct Lane {
    index: usize,
    pages: RingBuffer,
    outbox: RingBuffer,
    /// Where the descriptors of its pages are.
    descriptors: u64,
    /// Where its limit is published to Linux.
    limit_slot: u64,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    mapping: Mapping,
    sealed: u64,
    returned: u64,
    /// The time from which the next seal's records may date.
    opened: u64,
    last_seal: u64,
    /// What Linux claimed with its latest bytes.
    summary: Summary,
    /// The bytes before `sealed` that are copied to the outbox, and have no header yet.
    gathered: u64,
    pending: Pending,
    /// How many of the pending seals still hold their pages.
    flips: u32,
    /// The end and the checksum of the last snapshot, so that the same bytes are not taken twice.
    last_snapshot: (u64, u64),
    /// Whether a snapshot found no room. It is tried again whenever a seal leaves the outbox.
    owes_snapshot: bool,
}

impl Lane {
    pub fn new(bus: &impl Bus, setup: &Setup, index: usize) -> Self {
        let (layout, number) = (&setup.layout, index as u64);
        let limit_slot = layout.handoff.start + offset_of!(Handoff, limits) as u64 + 8 * number;
        bus.store(limit_slot, 8, layout.lane_bytes);
        Self {
            index,
            pages: RingBuffer(Span::new(
                layout.pool.start + number * layout.lane_bytes,
                layout.lane_bytes,
            )),
            outbox: RingBuffer(Span::new(
                layout.outboxes.start + number * OUTBOX_BYTES,
                OUTBOX_BYTES,
            )),
            descriptors: setup.pool_descriptors + 8 * (number * layout.lane_bytes / PAGE),
            limit_slot,
            state: Lock::new(State::default()),
        }
    }

    pub fn open(&self, pool_mapped_at: Va) {
        self.state.lock().mapping = Mapping::Only(pool_mapped_at);
    }

    /// Prepares the lane for a new kernel, which starts on clean pages past whatever the old one
    /// left.
    pub fn hand_to_next_kernel(&self, bus: &impl Bus) {
        let state = &mut *self.state.lock();
        state.mapping = Mapping::Unknown;
        let written = self.written(bus, state);
        if written > state.sealed {
            let clean = (written + END_ZEROS as u64).next_multiple_of(PAGE).min(self.limit(state));
            self.scrub(bus, state.sealed..clean);
            state.sealed = clean;
            self.return_pages(bus, state, 0);
        }
    }

    pub fn sealed(&self) -> u64 {
        self.state.lock().sealed
    }

    pub fn fill(&self, bus: &impl Bus) -> Fill {
        let state = self.state.lock();
        Fill { sealed: state.sealed - state.gathered, written: self.written(bus, &state) }
    }

    pub fn last_seal(&self) -> (u64, i64) {
        let state = self.state.lock();
        (state.last_seal, state.summary.wall_offset)
    }

    pub(super) fn seal(
        &self,
        hw: &impl Hardware,
        shared: &Shared,
        request: SealRequest,
    ) -> Result<u64, Status> {
        let state = &mut *self.state.lock();
        if state.mapping == Mapping::NotYet || shared.is_closed.load(Relaxed) {
            return Err(Status::BadState);
        }
        let len = request.end.saturating_sub(state.sealed);
        let (end, whole) = (state.sealed + len, state.gathered + len.min(u32::MAX.into()));
        if end > self.limit(state) || whole > MAX_BYTES as u64 {
            return Err(Status::BadArgument);
        }
        if whole == 0 {
            return Ok(state.sealed);
        }
        // Another CPU may be writing to its last page, so that page cannot be taken away.
        let is_own = self.index == hw.cpu();
        let may_flip = is_own && !request.has_more;
        let wants_copy =
            request.copy || !may_flip || state.gathered > 0 || shared.mode == SealMode::Copy;
        let copies = wants_copy && whole <= self.room(state.pending);
        if !copies && !may_flip {
            return Err(Status::Busy);
        }

        state.summary = request.summary;
        if copies {
            self.copy_in(hw, state, end);
            self.scrub(hw, state.sealed..end);
            (state.sealed, state.gathered) = (end, whole);
            self.return_pages(hw, state, 0);
            if !request.has_more {
                self.post_gathered(hw, shared, state, is_own);
            }
        } else {
            self.post_gathered(hw, shared, state, false);
            let positions = state.sealed..end;
            let method = self.flip(hw, shared, state, end);
            self.post_sealed(hw, shared, state, method, positions, true);
        }
        Ok(state.sealed)
    }

    fn post_gathered(&self, hw: &impl Hardware, shared: &Shared, state: &mut State, is_all: bool) {
        if let len @ 1.. = core::mem::take(&mut state.gathered) {
            let positions = state.sealed - len..state.sealed;
            self.post_sealed(hw, shared, state, Method::Copy, positions, is_all);
        }
    }

    /// Posts the header of bytes that are already copied or flipped. `is_all` says that they are
    /// all that Linux has begun to write. If not, the next seal may hold an older record.
    fn post_sealed(
        &self,
        hw: &impl Hardware,
        shared: &Shared,
        state: &mut State,
        method: Method,
        positions: Range<u64>,
        is_all: bool,
    ) {
        let Summary { kinds, pids, wall_offset } = state.summary;
        let (position, len) = (positions.start, (positions.end - positions.start) as u32);
        let header =
            SealHeader { len, position, kinds, pids, wall_offset, ..self.next_header(state) };
        let now = self.post(hw, shared, state, method, header);
        state.opened = if is_all { now } else { state.last_seal };
        state.last_seal = now;
    }

    /// Takes the pages up to `end` out of Linux's reach, with the seal's bytes still in them.
    fn flip<H: Hardware>(&self, hw: &H, shared: &Shared, state: &mut State, end: u64) -> Method {
        let positions = whole_pages(state.sealed..end);
        let taken = self.descriptors(positions.clone());
        (state.sealed, state.flips) = (positions.end, state.flips + 1);
        if let (SealMode::Flip, Mapping::Only(mapped_at)) = (shared.mode, state.mapping) {
            let (pages, pool_start) = (&self.pages.pieces(positions), shared.pool.start);
            H::Protect::take(hw, taken, Invalidation::Pages { pages, pool_start, mapped_at });
            Method::Flip
        } else {
            H::Protect::take(hw, taken, Invalidation::Everything);
            Method::FlipStrict
        }
    }

    /// Copies what Linux has written and not sealed, without disturbing its writer. It trusts
    /// neither Linux's position nor its mappings. Returns false if the outbox has no room yet.
    pub(super) fn snapshot(&self, hw: &impl Hardware, shared: &Shared) -> bool {
        let state = &mut *self.state.lock();
        self.take_snapshot(hw, shared, state);
        !state.owes_snapshot
    }

    fn take_snapshot(&self, hw: &impl Hardware, shared: &Shared, state: &mut State) {
        self.post_gathered(hw, shared, state, false);
        state.owes_snapshot = false;
        let furthest = state.sealed + self.room(Pending::default()).min(MAX_BYTES as u64);
        let written = self.written(hw, state).min(furthest);
        let contents = (written, self.checksum(hw, state.sealed..written));
        if written == state.sealed || contents == state.last_snapshot {
            return;
        }
        // The last record may end in zeros.
        let end = (written + END_ZEROS as u64).min(self.limit(state)).min(furthest);
        state.owes_snapshot = end - state.sealed > self.room(state.pending);
        if !state.owes_snapshot {
            let len = (end - state.sealed) as u32;
            let header = SealHeader { len, kinds: !0, pids: !0, ..self.next_header(state) };
            self.copy_in(hw, state, end);
            self.post(hw, shared, state, Method::Snapshot, header);
            state.last_snapshot = contents;
        }
    }

    fn next_header(&self, state: &State) -> SealHeader {
        SealHeader {
            origin: Origin::Linux as u8,
            lane: self.index as u16,
            opened: state.opened,
            position: state.sealed,
            ..SealHeader::default()
        }
    }

    /// How many more bytes the outbox can take. It keeps room for one header a page, so a flip
    /// always fits.
    fn room(&self, pending: Pending) -> u64 {
        let headers = (1 + self.pages.0.len() / PAGE) * HEADER;
        OUTBOX_BYTES.saturating_sub(pending.end - pending.start + headers)
    }

    /// Copies the unsealed bytes up to `end` into the outbox, after those that are gathered
    /// already.
    fn copy_in(&self, bus: &impl Bus, state: &State, end: u64) {
        let position = state.pending.end + HEADER + state.gathered;
        self.fetch(bus, state.sealed..end, self.outbox, position);
    }

    fn fetch(&self, bus: &impl Bus, positions: Range<u64>, to: RingBuffer, position: u64) {
        // Linux picks its own cache attributes, so its bytes may be behind a stale line.
        self.pages.spans(positions.clone()).for_each(|span| bus.clean_and_invalidate(span));
        self.pages.copy_to(bus, positions, to, position);
    }

    /// Stamps a seal and adds it to the outbox. Returns its time.
    fn post(
        &self,
        hw: &impl Hardware,
        shared: &Shared,
        state: &mut State,
        method: Method,
        header: SealHeader,
    ) -> u64 {
        let generation = shared.generation.load(Acquire);
        let header = SealHeader { method: method as u8, sealed: hw.now(), generation, ..header };
        hw.write(self.outbox.address(state.pending.end), header.as_bytes());
        state.pending.end += outbox_bytes(&header);
        // The flag is written only when it changes, so that every CPU keeps its cache line.
        if !shared.has_new_seals.load(Relaxed) {
            shared.has_new_seals.store(true, Relaxed);
        }
        header.sealed
    }

    pub fn pending(&self) -> Pending {
        self.state.lock().pending
    }

    /// Reads the header of the first of these seals. It needs no lock, because only packing removes
    /// seals.
    pub fn header(&self, bus: &impl Bus, pending: Pending) -> SealHeader {
        let mut header = SealHeader::default();
        bus.read(self.outbox.address(pending.start), header.as_mut_bytes());
        header
    }

    pub fn copy_out(
        &self,
        bus: &impl Bus,
        pending: Pending,
        header: &SealHeader,
        to: RingBuffer,
        position: u64,
    ) {
        if is_flip(header) {
            self.fetch(bus, positions(header), to, position);
        } else {
            let start = pending.start + HEADER;
            self.outbox.copy_to(bus, start..start + u64::from(header.len), to, position);
        }
    }

    /// Drops the first of these seals, which has been packed, and returns the others.
    pub(super) fn release<H: Hardware>(
        &self,
        hw: &H,
        shared: &Shared,
        pending: Pending,
        header: &SealHeader,
    ) -> Pending {
        let pages = Some(whole_pages(positions(header))).filter(|_| is_flip(header));
        if let Some(pages) = pages.clone() {
            self.scrub(hw, pages.clone());
            H::Protect::give_back(hw, self.descriptors(pages));
        }
        let state = &mut *self.state.lock();
        state.pending.start += outbox_bytes(header);
        if let Some(pages) = pages {
            state.flips -= 1;
            self.return_pages(hw, state, pages.end);
        }
        if state.owes_snapshot {
            self.take_snapshot(hw, shared, state);
        }
        Pending { start: state.pending.start, ..pending }
    }

    fn limit(&self, state: &State) -> u64 {
        state.returned + self.pages.0.len()
    }

    /// Lets Linux write to sealed pages again: all of them, or those before `unflipped` if a
    /// pending seal still holds pages.
    fn return_pages(&self, bus: &impl Bus, state: &mut State, unflipped: u64) {
        let returned = if state.flips == 0 { state.sealed / PAGE * PAGE } else { unflipped };
        if returned > state.returned {
            state.returned = returned;
            bus.store(self.limit_slot, 8, self.limit(state));
        }
    }

    /// Zeroes these positions, so that Linux cannot read sealed records back.
    fn scrub(&self, bus: &impl Bus, positions: Range<u64>) {
        for span in self.pages.spans(positions) {
            bus.zero(span);
            // An uncached read by Linux would otherwise still find the records in memory.
            bus.clean_and_invalidate(span);
        }
    }

    fn descriptor(&self, position: u64) -> u64 {
        self.descriptors + 8 * (position % self.pages.0.len() / PAGE)
    }

    fn descriptors(&self, positions: Range<u64>) -> impl Iterator<Item = u64> {
        positions.step_by(PAGE as usize).map(|position| self.descriptor(position))
    }

    /// Whether `address` is in one of this lane's pages, and stage 2 has that page now.
    pub fn is_mapped(&self, bus: &impl Bus, address: u64) -> bool {
        let is_valid = |offset| DESCRIPTOR::VALID.is_set(bus.load(self.descriptor(offset), 8));
        self.pages.0.offset_of(address).is_some_and(is_valid)
    }

    /// Where Linux's unsealed bytes end, judged by the bytes alone.
    fn written(&self, bus: &impl Bus, state: &State) -> u64 {
        const STRIDE: u64 = END_ZEROS as u64 / 2;
        let (mut end, mut position) = (state.sealed, state.sealed);
        while position < self.limit(state) && position - end < END_ZEROS as u64 {
            let next = (position + 1).next_multiple_of(STRIDE);
            let span = Span::new(self.pages.address(position), next - position);
            if let Some(data_end) = bus.end_of_data(span) {
                end = position + (data_end - span.start);
            }
            position = next;
        }
        end
    }

    /// A checksum of unsealed bytes. It shows that a record was committed, which does not move
    /// their end.
    fn checksum(&self, bus: &impl Bus, positions: Range<u64>) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        (positions.start / 8 * 8..positions.end).step_by(8).fold(0, |sum: u64, position| {
            (sum.rotate_left(23) ^ bus.load(self.pages.address(position), 8)).wrapping_mul(ODD)
        })
    }
}

fn is_flip(header: &SealHeader) -> bool {
    matches!(Method::from_code(header.method), Some(Method::Flip | Method::FlipStrict))
}

fn positions(header: &SealHeader) -> Range<u64> {
    header.position..header.position + u64::from(header.len)
}

fn outbox_bytes(header: &SealHeader) -> u64 {
    HEADER + if is_flip(header) { 0 } else { u64::from(header.len).next_multiple_of(HEADER) }
}

fn whole_pages(positions: Range<u64>) -> Range<u64> {
    positions.start / PAGE * PAGE..positions.end.next_multiple_of(PAGE)
}

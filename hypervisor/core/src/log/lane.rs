//! One CPU's ring of pool pages, and who owns each.
//!
//! ```text
//!   returned            sealed                    returned + size
//!      │ flipped: the     │ open: Linux's, and        │
//!      │ monitor's        │ zero until it writes      │
//! ```
//!
//! After a seal by copy, `sealed` lies inside a page that is still open.

use core::ops::Range;

use hk_abi::linux::END_ZEROS;
use hk_board::Span;

use super::circle::Circle;
use crate::PAGE;
use crate::hardware::Bus;
use crate::tables::set_pool_page;

#[derive(Debug)]
pub struct Lane {
    pub pages: Circle,
    /// Where the lane's limit is published to Linux.
    limit_slot: u64,
    stage2: u64,
    pub sealed: u64,
    returned: u64,
    /// The start of the next seal's window.
    pub opened: u64,
    pub last_seal: u64,
    /// The end and the checksum of the last snapshot, so that the same bytes are not taken twice.
    pub last_snapshot: (u64, u64),
}

impl Lane {
    pub fn new(bus: &impl Bus, pages: Span, limit_slot: u64, stage2: u64) -> Self {
        bus.store(limit_slot, 8, pages.len());
        Self {
            pages: Circle(pages),
            limit_slot,
            stage2,
            sealed: 0,
            returned: 0,
            opened: 0,
            last_seal: 0,
            last_snapshot: (0, 0),
        }
    }

    pub fn limit(&self) -> u64 {
        self.returned + self.pages.0.len()
    }

    /// Takes the pages up to `end` out of stage 2, and says which. The caller invalidates them.
    pub fn close(&mut self, bus: &impl Bus, end: u64) -> [Span; 2] {
        let positions = page_start(self.sealed)..end.next_multiple_of(PAGE);
        self.set_open(bus, positions.clone(), false);
        self.sealed = positions.end;
        self.pages.pieces(positions)
    }

    /// Scrubs the whole pages before `position`, whose bytes are staged, and gives them back.
    pub fn give_back(&mut self, bus: &impl Bus, position: u64) {
        let positions = self.returned..page_start(position);
        if positions.is_empty() {
            return;
        }
        for span in self.pages.spans(positions.clone()) {
            bus.zero(span);
            // Or an uncached read by Linux would still find the records in memory.
            bus.synchronise(span);
        }
        self.set_open(bus, positions.clone(), true);
        self.returned = positions.end;
        bus.store(self.limit_slot, 8, self.limit());
    }

    fn set_open(&self, bus: &impl Bus, positions: Range<u64>, open: bool) {
        for position in positions.step_by(PAGE as usize) {
            set_pool_page(bus, self.stage2, self.pages.address(position), open);
        }
    }

    /// Where Linux's unsealed bytes end, judged by the bytes alone.
    pub fn written(&self, bus: &impl Bus) -> u64 {
        const STRIDE: u64 = END_ZEROS as u64 / 2;
        let (mut end, mut position) = (self.sealed, self.sealed);
        while position < self.limit() && position - end < END_ZEROS as u64 {
            let next = (position + 1).next_multiple_of(STRIDE);
            let span = Span::new(self.pages.address(position), next - position);
            if let Some(data_end) = bus.end_of_data(span) {
                end = position + (data_end - span.start);
            }
            position = next;
        }
        end
    }

    /// Changes when a record is committed, though its end does not move.
    pub fn checksum(&self, bus: &impl Bus, end: u64) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let words = (self.sealed & !7..end).step_by(8);
        words.fold(0, |sum: u64, position| {
            (sum.rotate_left(23) ^ bus.load(self.pages.address(position), 8)).wrapping_mul(ODD)
        })
    }
}

fn page_start(position: u64) -> u64 {
    position & !(PAGE - 1)
}

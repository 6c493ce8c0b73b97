//! The filter of an ITS, which turns devices' messages into interrupts.
//!
//! An ITS reads and writes its tables past the SMMU, so all of them are the monitor's, and those
//! that Linux offers are never used. The real command queue is the monitor's too. Each command of
//! Linux's is read once from its queue, checked, and written anew from its fields.

mod commands;

use alloc::sync::Arc;

use hk_platform::gic::*;
use hk_platform::register::{AddressField, Frame, Readable, Writeable};
use hk_platform::{Bus, PAGE, Platform, Span, setup};
use zerocopy::IntoBytes;

use self::commands::{COMMAND_BYTES, Checked, Checker, Command};
use super::{Access, Filter, Gic, Report};
use crate::sync::Lock;
use crate::violation::Violation;

/// The most commands that one access passes on, so that no exit takes long.
const BATCH: usize = 32;

pub struct Its {
    its: setup::Its,
    gic: Arc<Gic>,
    /// `GITS_TYPER` as Linux sees it.
    typer: u64,
    state: Lock<State>,
}

struct State {
    checker: Checker,
    /// Linux's `GITS_CBASER`.
    cbaser: u64,
    /// Linux's first `GITS_BASER`. If it saw no device table, it would refuse device id zero.
    baser: u64,
    /// Indices into Linux's queue: how far Linux has written, how far the monitor has read, and how
    /// far the ITS has carried out.
    written: u64,
    fetched: u64,
    done: u64,
}

impl Its {
    pub fn new(bus: &dyn Bus, its: setup::Its, gic: Arc<Gic>) -> Self {
        let real = Frame { bus, base: its.base }.at(GITS_TYPER).extract();
        let same = |field: tock_registers::fields::Field<u64, _>| field.val(real.read(field));
        let typer = GITS_TYPER::Physical::SET
            + same(GITS_TYPER::ITT_entry_size)
            + same(GITS_TYPER::ID_bits)
            + same(GITS_TYPER::PTA)
            + GITS_TYPER::Devbits.val(u64::from(its.devices.max(2).ilog2()) - 1);
        let checker = Checker::new(its, typer.value, gic.clone());
        let state = State { checker, cbaser: 0, baser: 0, written: 0, fetched: 0, done: 0 };
        Self { its, gic, typer: typer.value, state: Lock::new(state) }
    }

    /// Gives the ITS the next batch, if it has finished the last. It never waits: Linux polls
    /// `GITS_CREADR`, and each poll comes here.
    fn advance(&self, hw: &dyn Platform, state: &mut State, report: Report<'_>) {
        let its = Frame { bus: hw, base: self.its.base };
        let mut next = its.at(GITS_CWRITER).read(GITS_CWRITER::Offset);
        if its.at(GITS_CREADR).read(GITS_CREADR::Offset) != next {
            return;
        }
        state.done = state.fetched;
        let queue = linux_queue(state.cbaser);
        let mut highest_lpi = None;
        for _ in 0..BATCH {
            if state.fetched == state.written {
                break;
            }
            let mut command = Command::default();
            let from = Span::new(queue.start + state.fetched * COMMAND_BYTES, COMMAND_BYTES);
            // Linux may have written it uncached.
            hw.clean_and_invalidate(from);
            hw.read(from.start, command.as_mut_bytes());
            state.fetched = (state.fetched + 1) % (queue.len() / COMMAND_BYTES);
            let Some(Checked { command, reads_lpi, ends_batch }) =
                state.checker.check(hw, command, report)
            else {
                continue;
            };
            let to = Span::new(self.its.queue.start + next * COMMAND_BYTES, COMMAND_BYTES);
            hw.write(to.start, command.as_bytes());
            hw.clean_and_invalidate(to);
            next = (next + 1) % (self.its.queue.len() / COMMAND_BYTES);
            highest_lpi = highest_lpi.max(reads_lpi);
            if ends_batch {
                break;
            }
        }
        highest_lpi.inspect(|&lpi| self.gic.refresh_properties(hw, lpi));
        its.at(GITS_CWRITER).write(GITS_CWRITER::Offset.val(next));
    }

    fn read(
        &self,
        hw: &dyn Platform,
        state: &mut State,
        access: Access,
        report: Report<'_>,
    ) -> u64 {
        if access.is_to(GITS_CTLR) || access.is_to(GITS_IIDR) || access.is_to(GITS_PIDR2) {
            return access.pass(Frame { bus: hw, base: self.its.base });
        }
        if access.is_to(GITS_CREADR) {
            self.advance(hw, state, report);
        }
        let word = access.showing(0, GITS_TYPER, self.typer);
        let devices = GITS_BASER::Type::Devices + GITS_BASER::Entry_Size.val(8 - 1);
        let word = access.showing(word, GITS_BASER, devices.modify(state.baser));
        let word = access.showing(word, GITS_CBASER, state.cbaser);
        let word =
            access.showing(word, GITS_CWRITER, GITS_CWRITER::Offset.val(state.written).value);
        access.showing(word, GITS_CREADR, GITS_CREADR::Offset.val(state.done).value)
    }

    /// Emulates a store. Returns false if it is a violation.
    fn write(
        &self,
        hw: &dyn Platform,
        state: &mut State,
        access: Access,
        report: Report<'_>,
    ) -> bool {
        if access.is_to(GITS_CTLR) {
            let enabled = GITS_CTLR::Enabled.read(access.stored(GITS_CTLR, 0));
            Frame { bus: hw, base: self.its.base }
                .at(GITS_CTLR)
                .write(GITS_CTLR::Enabled.val(enabled));
        } else if access.is_to(GITS_CBASER) {
            let cbaser = access.stored(GITS_CBASER, state.cbaser);
            let queue = linux_queue(cbaser);
            if cbaser != 0 && !self.gic.linux_ram.holds(queue.start, queue.len()) {
                return false;
            }
            (state.cbaser, state.written, state.fetched, state.done) = (cbaser, 0, 0, 0);
        } else if access.is_to(GITS_BASER) {
            let baser = access.stored(GITS_BASER, state.baser);
            let table = GITS_BASER::Physical_Address.address(baser);
            if table != 0 && !self.gic.linux_ram.holds(table, 1) {
                return false;
            }
            state.baser = baser;
        } else if access.is_to(GITS_CWRITER) {
            let before = GITS_CWRITER::Offset.val(state.written).value;
            let written = GITS_CWRITER::Offset.read(access.stored(GITS_CWRITER, before));
            if written != 0 && written * COMMAND_BYTES >= linux_queue(state.cbaser).len() {
                return false;
            }
            state.written = written;
            self.advance(hw, state, report);
        } else {
            // Linux clears every table's register before it looks at which there are.
            let tables = Span { start: GITS_BASER.offset, end: GITS_BASER.nth(GITS_TABLES).offset };
            return tables.covers(access.bytes) && access.value == Some(0);
        }
        true
    }
}

impl Filter for Its {
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64> {
        let address = access.bytes.start;
        let access =
            access.within(Span::new(self.its.base, FRAME)).filter(|_| access.bytes.len() >= 4)?;
        let state = &mut *self.state.lock();
        if access.value.is_none() {
            return Some(self.read(hw, state, access, report));
        }
        if !self.write(hw, state, access, report) {
            report(Violation::Gic { address });
        }
        Some(0)
    }
}

/// The queue that a value of `GITS_CBASER` names. It is empty unless the value is valid.
fn linux_queue(cbaser: u64) -> Span {
    let pages = (GITS_CBASER::Size.read(cbaser) + 1) * GITS_CBASER::Valid.read(cbaser);
    Span::new(GITS_CBASER::Physical_Address.address(cbaser), pages * PAGE)
}

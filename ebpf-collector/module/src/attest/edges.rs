//! Where a probed instruction is about to go, as a record.

use hk_record::collector::branch::Branch;
use hk_record::collector::parsing::Site;
use hk_record::{Body, Edge, Jump, Place};

use super::trace::ATTEST;
use crate::Appender;
use crate::defer::wait_for_room;
use crate::linux::areas::Area;
use crate::linux::layout::{Memory, Registers};

/// Records the edge that the instruction at `site` is about to take. It runs in the traced thread,
/// and may sleep.
pub fn record(space: Memory, site: Site, registers: Registers) -> Option<()> {
    let by = |distance: i32| (u64::from(site.offset).wrapping_add_signed(distance.into()), false);
    let through = |register| (registers.general(register), true);
    let (jump, (mut to, is_address)) = match Branch::decode(site.word)? {
        Branch::Call { distance } => (Jump::Call, by(distance)),
        Branch::IndirectCall { register } => (Jump::Call, through(register)),
        Branch::Return { register } => (Jump::Return, through(register)),
        Branch::IndirectJump { register } => (Jump::Jump, through(register)),
        Branch::Jump { distance } => (Jump::Jump, by(distance)),
        Branch::Conditional { distance, test } => {
            match test.holds(registers.state(), |register| registers.general(register)) {
                true => (Jump::Taken, by(distance)),
                false => (Jump::NotTaken, by(4)),
            }
        }
    };
    let here = Area::at(space, registers.pc())?;
    let elsewhere;
    let mut target = Some(&here);
    if is_address {
        if !here.contains(to) {
            elsewhere = Area::at(space, to);
            target = elsewhere.as_ref();
        }
        target = target.filter(|area| area.path().is_some() || area.is_vdso);
        to = target.map_or(to, |area| to - area.start + area.offset);
    }
    let (place, library) = match target {
        None => (Place::Anonymous, None),
        Some(area) if area.is_program_of(space) => (Place::Program, None),
        Some(area) => (Place::Library, area.path()),
    };
    let source = here.path().filter(|_| !here.is_program_of(space));
    wait_for_room();
    let mut appender = Appender::open(ATTEST.unfiltered())?;
    // The two libraries may have one slot, so each is named by a record of its own.
    if let Some(file) = source.and_then(|path| appender.slot_of(path)) {
        appender.write(&Body::InLibrary { file });
    }
    let file = library.and_then(|path| appender.slot_of(path));
    appender.write(&Body::Edge(Edge { jump, place, file, from: site.offset.into(), to }));
    appender.close();
    Some(())
}

//! A bridge that leads both to the log controller and to devices of Linux's.
//!
//! Its prefetchable window forwards the log controller's registers. Linux sees a bridge without
//! that window, without BARs or interrupts, and without a slot or power management, and can set
//! only its other windows. A write that an honest kernel makes to any bridge is dropped in silence.

use hk_platform::Span;
use hk_platform::pci::*;
use hk_platform::register::{Readable, Register, RegisterLongName};
use hk_platform::setup::PciHost;
use tock_registers::fields::FieldValue;

use crate::filter::Access;

const EXPRESS_BYTES: u64 = 0x3c;

pub fn read(bridge: Function<'_>, access: Access) -> u64 {
    let express = bridge.express().unwrap_or(HEADER_END);
    let is_shown =
        access.bytes.start < HEADER_END || Span::new(express, EXPRESS_BYTES).covers(access.bytes);
    let absent = [
        Span { start: BAR.offset, end: BUS_NUMBERS.offset },
        Span { start: PREFETCHABLE_WINDOW.offset, end: IO_WINDOW_UPPER.offset },
        BRIDGE_ROM.bytes(),
    ];
    // Linux looks for the window with one load, and finds none. Yet it later loads each bound by
    // itself, and would take two zeros for an open window at address 0.
    if access.bytes == Span::new(PREFETCHABLE_WINDOW.offset, 2) {
        return MEMORY_WINDOW::BASE::SET.value;
    }
    if !is_shown || absent.iter().any(|absent| absent.covers(access.bytes)) {
        return 0;
    }
    let mut view = View { bridge, access, word: access.pass(*bridge) };
    view.change(CAPABILITIES_POINTER, CAPABILITIES_POINTER::OFFSET.val(express / 4));
    view.change(CAPABILITY.after(express), CAPABILITY::NEXT::CLEAR);
    view.change(EXPRESS_CAPABILITIES.after(express), EXPRESS_CAPABILITIES::SLOT_IMPLEMENTED::CLEAR);
    let no_link_management =
        LINK_CAPABILITIES::ASPM_SUPPORT::CLEAR + LINK_CAPABILITIES::BANDWIDTH_NOTIFICATION::CLEAR;
    view.change(LINK_CAPABILITIES.after(express), no_link_management);
    access.showing(view.word, INTERRUPT_PIN, 0)
}

/// The value that a load will return, while fields are hidden in it.
struct View<'a> {
    bridge: Function<'a>,
    access: Access,
    word: u64,
}

impl View<'_> {
    fn change<R: RegisterLongName>(&mut self, register: Register<R>, fields: FieldValue<u64, R>) {
        if self.access.bytes.overlaps(register.bytes()) {
            self.word = self.access.showing(
                self.word,
                register,
                fields.modify(self.bridge.at(register).get()),
            );
        }
    }
}

/// Emulates a store. Returns false if it is a violation.
pub fn write(host: &PciHost, bridge: Function<'_>, access: Access) -> bool {
    let express = bridge.express().unwrap_or(HEADER_END);
    let memory = window(access.stored(MEMORY_WINDOW, bridge.at(MEMORY_WINDOW).get()));
    let prefetchable = access.stored(PREFETCHABLE_WINDOW, 0);
    let link = access.stored(LINK_CONTROL.after(express), 0);
    let (numbers, slot) = (bridge.at(BUS_NUMBERS).get(), SLOT_CONTROL.after(express));
    let slot_control = bridge.at(slot).get();
    let is_hostile = host.reserved.iter().any(|reserved| reserved.overlaps(memory))
        || access.stored(BUS_NUMBERS, numbers) != numbers
        || prefetchable != 0 && !window(prefetchable).is_empty()
        || access.stored(PREFETCHABLE_BASE_UPPER, 0) != 0
        || access.stored(PREFETCHABLE_LIMIT_UPPER, 0) != 0
        || BRIDGE_CONTROL::SECONDARY_BUS_RESET.is_set(access.stored(BRIDGE_CONTROL, 0))
        || LINK_CONTROL::LINK_DISABLE.is_set(link)
        || LINK_CONTROL::RETRAIN_LINK.is_set(link)
        || access.stored(slot, slot_control) != slot_control
        || access.bytes.start >= HEADER_END
            && !Span::new(express, EXPRESS_BYTES).covers(access.bytes);
    if is_hostile {
        return false;
    }
    if access.bytes.overlaps(COMMAND.bytes()) {
        // Linux turns decoding off to size the BARs, and bus mastering off to shut down.
        let forwarding = COMMAND::MEMORY_SPACE::SET + COMMAND::BUS_MASTER::SET;
        let command = forwarding.modify(access.stored(COMMAND, bridge.at(COMMAND).get()));
        Access { bytes: COMMAND.bytes(), value: Some(command) }.pass(*bridge);
    } else if access.is_to(MEMORY_WINDOW)
        || access.is_to(IO_WINDOW_UPPER)
        || access.bytes.overlaps(IO_WINDOW.bytes())
    {
        access.pass(*bridge);
    }
    true
}

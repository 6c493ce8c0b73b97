//! One CPU of the fake board.

use std::fmt;
use std::string::ToString;

use hk_board::Span;
use hk_core::hardware::{DaemonCpu, Exit, Hardware, Invalidation, Ipa, Registers, Va};
use hk_platform::{Bus, Platform};

use super::{FirmwareCall, MONITOR_ENTRY, Machine, Mapping, POOL_MAPPED_AT, SPIN_TABLE_ENTRY};

pub struct Cpu<'a>(pub &'a Machine, pub usize);

impl Cpu<'_> {
    fn changes(&self, span: Span) -> std::cell::RefMut<'_, super::Memory> {
        self.0.changed.borrow_mut().push(span);
        self.0.memory.borrow_mut()
    }
}

impl Bus for Cpu<'_> {
    fn read(&self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.0.read(Span::new(address, into.len() as u64)));
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.changes(Span::new(address, bytes.len() as u64)).write(address, bytes);
    }

    fn load(&self, address: u64, width: u8) -> u64 {
        self.0.load(address, width)
    }

    fn store(&self, address: u64, width: u8, value: u64) {
        self.changes(Span::new(address, width.into())).store(address, width, value);
    }

    fn copy(&self, from: Span, to: u64) {
        self.write(to, &self.0.read(from));
    }

    fn zero(&self, span: Span) {
        self.changes(span).zero(span);
    }

    fn end_of_data(&self, span: Span) -> Option<u64> {
        let last = self.0.read(span).iter().rposition(|&byte| byte != 0)?;
        Some(span.start + last as u64 + 1)
    }

    fn clean_and_invalidate(&self, span: Span) {
        self.0.synchronised.borrow_mut().push(span);
    }
}

impl Platform for Cpu<'_> {
    fn now(&self) -> u64 {
        self.0.now.update(|now| now + 1 + self.0.hurry_nanos.get());
        self.0.now.get()
    }

    fn print(&self, line: fmt::Arguments<'_>) {
        self.0.console.borrow_mut().push(line.to_string());
    }

    fn firmware(&self, arguments: [u64; 8]) -> [u64; 4] {
        let durable = self.0.daemon.borrow().durable.len();
        self.0.firmware.borrow_mut().push(FirmwareCall { arguments, durable });
        if self.0.powers_down.get() {
            std::panic::resume_unwind(std::boxed::Box::new(()));
        }
        let is_probe = arguments[0] == u64::from(hk_platform::psci::REALM_CONDUIT);
        let is_read = is_probe && self.0.design.realm == Some(super::Realm::KeepsBytes);
        [self.0.firmware_answer.get(), if is_read { self.load(arguments[1], 8) } else { 0 }, 0, 0]
    }
}

impl Hardware for Cpu<'_> {
    type Protect = hk_core::Stage2;

    fn cpu(&self) -> usize {
        self.1
    }

    fn cpu_entry(&self) -> u64 {
        MONITOR_ENTRY
    }

    fn invalidate(&self, what: Invalidation<'_>) {
        self.0.tlb.borrow_mut().retain(|&(page, mapping)| match what {
            Invalidation::Pages { pages, mapped_at, .. } => {
                let is_named = mapping == Mapping::Registered && mapped_at.0 == POOL_MAPPED_AT;
                !(is_named && pages.iter().any(|span| span.contains(page)))
            }
            Invalidation::Everything => false,
        });
    }

    fn translate(&self, Va(address): Va) -> Option<Ipa> {
        let within = address % super::PAGE;
        self.0.kernel_pages.borrow().get(&(address - within)).map(|page| Ipa(page + within))
    }

    fn enter_daemon(&self, _: &DaemonCpu, space: u64, _: bool) {
        self.0.daemon.borrow_mut().space = space;
    }

    fn resume_daemon(&self, registers: &mut Registers) -> Exit {
        self.0.run_daemon(registers)
    }

    fn leave_daemon(&self, _: &mut DaemonCpu) {}

    fn interrupt_pending(&self) -> bool {
        false
    }

    fn wait_for_interrupt(&self) {
        self.0.now.update(|now| now.saturating_add_signed(self.0.wait_nanos.get()));
        if self.0.waits_for_alarm.get() {
            self.0.now.set(self.0.alarms.borrow()[self.1]);
        }
    }

    fn spin_table_entry(&self) -> u64 {
        SPIN_TABLE_ENTRY
    }

    fn restart_cpu(&self) -> ! {
        std::panic::resume_unwind(std::boxed::Box::new("restarts"))
    }

    fn send_event(&self) {}

    /// The board has one thread, so the CPU's call ends here, and the test takes it up again.
    fn wait_for_event(&self) {
        std::panic::resume_unwind(std::boxed::Box::new("waits"))
    }

    fn start_interrupts(&self) {}

    fn forward_interrupt(&self) {}

    fn holds_interrupts(&self) -> bool {
        self.0.holds_interrupts.get()
    }

    fn set_alarm(&self, nanos: u32) {
        self.0.alarms.borrow_mut()[self.1] = self.0.now.get() + u64::from(nanos);
    }

    fn send_sgi(&self, _: u64) {}

    fn stop_interrupts(&self) {}
}

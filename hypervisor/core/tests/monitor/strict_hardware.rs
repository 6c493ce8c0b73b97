//! What real CPUs, firmware and devices may do, and QEMU never does.

use hk_abi::linux::Call;
use hk_abi::locked::DeadlineOwner;
use hk_abi::note::{Note, Value};
use hk_board::{Refusal, Span};
use hk_core::hardware::{Exit, Ipa, Va};
use hk_loader::BootError;

use crate::board::{
    CPU_ON, Cpu, DESCRIBED_ABORT, Design, Host, KERNEL, Machine, PAGE, SMMU, SYSTEM_OFF,
    TIMER_INTERRUPT, UNMAPPED, event, trap,
};

const WRITE: u64 = 1 << 6;

fn abort(syndrome: u64, address: u64) -> Exit {
    Exit::Trap { syndrome, address: Ipa(address), virtual_address: Va(0) }
}

fn is_synchronised(host: &Host, span: Span) -> bool {
    hk_platform::subtract([span], &host.synchronised.borrow()).is_empty()
}

#[test]
fn what_linux_reads_with_its_caches_off_is_cleaned_first() {
    let host = Host::boot_one_cpu(|_| {});
    let tree = host.layout.linux_tree.start;
    let tree_bytes = u32::from_be(host.load(tree + 4, 4) as u32);
    assert!(is_synchronised(&host, KERNEL));
    assert!(tree_bytes > 0 && is_synchronised(&host, Span::new(tree, tree_bytes.into())));
}

#[test]
fn a_scrubbed_page_is_cleaned_before_it_returns() {
    let host = Host::boot(|_| {});
    let page = Span::new(host.layout.pool.start, PAGE);
    host.record(0, b"secret").unwrap();
    host.synchronised.take();
    host.call(0, Call::Run, &[]).unwrap();
    assert!(host.is_mapped(page.start) && is_synchronised(&host, page));
}

#[test]
fn a_fault_on_a_page_that_has_just_returned_is_tried_again() {
    let host = Host::boot(|_| {});
    let fault = abort(DESCRIBED_ABORT | UNMAPPED | WRITE, host.layout.pool.start);
    host.record(0, b"sealed").unwrap();
    assert!(host.exit(0, fault, &[]).is_err());
    host.call(0, Call::Run, &[]).unwrap();
    assert_eq!(host.exit(0, fault, &[]).map(|linux| linux.pc), Ok(0));
    assert_eq!(host.events().iter().filter(|event| *event == "memory_access").count(), 1);
}

#[test]
fn a_permission_fault_is_not_logged_at_a_page_that_the_cpu_left_unknown() {
    const NO_PERMISSION: u64 = 0b1111;
    let host = Host::boot(|_| {});
    host.exit(0, abort(DESCRIBED_ABORT | NO_PERMISSION | WRITE, 0xdead_b008), &[]).unwrap_err();
    host.events();
    let stored = host.stored();
    let logged = stored.iter().find(|seal| event(seal).as_deref() == Some("memory_access"));
    let address = ("address", Value::Address(host.layout.handoff.start + 8));
    assert!(Note::parse(&logged.unwrap().1).unwrap().into_iter().any(|field| field == address));
}

#[test]
fn a_firmware_call_may_carry_the_sve_hint() {
    let host = Host::boot(|_| {});
    host.smc(0, &[SYSTEM_OFF | 1 << 16]);
    assert_eq!(host.firmware.take()[0].arguments[0], SYSTEM_OFF);
    assert!(host.events().contains(&"power_off".into()));
}

#[test]
fn the_timer_is_enabled_after_the_firmware_has_reset_a_cpus_interrupts() {
    let host = Host::boot_one_cpu(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
    let set_enable = host.design.redistributor(1) + 0x1_0100;
    host.smc(0, &[CPU_ON, 1, KERNEL.start]);
    host.memory.borrow_mut().store(set_enable, 4, 0);
    host.monitor.start_cpu(&Cpu(&host, 1)).unwrap();
    assert_ne!(host.load(set_enable, 4) & 1 << TIMER_INTERRUPT, 0);
}

#[test]
fn a_wait_with_a_time_limit_never_naps() {
    const WFI: u64 = 1 << 26 | 1 << 25;
    const WFIT: u64 = WFI | 2;
    let host = Host::boot(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
    let moves_alarm = |syndrome| {
        let before = host.alarms.borrow()[0];
        assert_eq!(host.exit(0, trap(syndrome), &[]).unwrap().pc, 4);
        host.alarms.borrow()[0] != before
    };
    assert!(!moves_alarm(WFIT) && moves_alarm(WFI));
}

fn boot_with_smmu_bits(register: u64, flipped: u64) -> Result<Host, BootError> {
    let machine = Machine::powered_on(Design::default());
    let value = machine.load(SMMU.start + register, 4) ^ flipped;
    machine.memory.borrow_mut().store(SMMU.start + register, 4, value);
    Host::try_boot(machine, |_| {})
}

#[test]
fn an_smmu_that_cannot_take_the_tables_is_refused() {
    for (what, register, flipped) in [
        ("no stage 2", 0x00, 1),
        ("no AArch64 tables", 0x00, 1 << 3),
        ("big-endian tables", 0x00, 3 << 21),
        ("forced stalls", 0x00, 1 << 25),
        ("fixed queues", 0x04, 1 << 29),
        ("no 4 KiB pages", 0x14, 1 << 4),
        ("32 bits of output", 0x14, 5),
        ("no two-level stream table", 0x00, 1 << 27),
    ] {
        assert!(
            matches!(
                boot_with_smmu_bits(register, flipped),
                Err(BootError::Refused(Refusal::NoSmmu))
            ),
            "{what}"
        );
    }
}

#[test]
fn an_smmu_with_ats_checks_translated_addresses() {
    const HAS_ATS: u64 = 1 << 10;
    const CHECK_ATS: u64 = 1 << 4;
    let checks =
        |bits| boot_with_smmu_bits(0, bits).unwrap().load(SMMU.start + 0x20, 4) & CHECK_ATS;
    assert_eq!([checks(0), checks(HAS_ATS)], [0, CHECK_ATS]);
}

#[test]
fn lpis_that_the_firmware_left_on_are_turned_off() {
    let machine = Machine::powered_on(Design::default());
    let control = machine.design.redistributor(2);
    machine.memory.borrow_mut().store(control, 4, 1);
    assert_eq!(Host::try_boot(machine, |_| {}).unwrap().load(control, 4), 0);
}

//! What the loader decides for a monitor that runs in the realm.

use hk_abi::daemon::HANDOFF;
use hk_abi::linux::SETTINGS_OFFSET;
use hk_abi::locked::{DeadlineOwner, Locked, flags};
use hk_board::Span;

use crate::board::{Design, ECAM, ECAM_BYTES, Host, KERNEL, Machine, Realm};

fn boot(machine: Machine, settings: impl FnOnce(&mut Locked)) -> Result<Host, String> {
    let settings = |locked: &mut Locked| {
        locked.flags |= flags::ALLOW_NO_SMMU;
        settings(locked);
    };
    Host::try_boot(machine, settings).map_err(|error| error.to_string())
}

fn machine(realm: Realm) -> Machine {
    Machine::powered_on(Design { realm: Some(realm), ..Design::default() })
}

#[test]
fn all_but_the_pool_and_the_shared_pages_goes_to_the_realm() {
    let host = boot(machine(Realm::KeepsBytes), |_| {}).unwrap();
    let (layout, setup) = (host.layout, host.setup);
    let taken = [&setup.granules[..], &[hk_loader::realm::private(&layout)]].concat();
    let is_taken = |span: Span| taken.iter().any(|taken| taken.covers(span));
    let secrets =
        [layout.daemon_ram, layout.staging, layout.outboxes, layout.dma, layout.boot_info];
    let controls = [layout.monitor, layout.stacks, layout.heap, layout.setup, layout.tables];
    let devices = [setup.controller, Span::new(ECAM.start, ECAM_BYTES)];
    assert!(secrets.into_iter().chain(controls).chain(devices).all(is_taken));
    for shared in [layout.pool, layout.handoff, layout.relay] {
        assert!(!taken.iter().any(|taken| taken.overlaps(shared)));
    }

    assert_eq!(host.translate(setup.own_space, 48, KERNEL.start), None);
    let settings = (HANDOFF + SETTINGS_OFFSET) as u64;
    let settings = host.translate(setup.daemon_space, setup.address_size.bits, settings).unwrap();
    let settings = Span::new(settings.address, 10);
    assert!(is_taken(settings) && host.read(settings) == b"# settings");
}

#[test]
fn what_the_realm_cannot_promise_stops_the_boot() {
    let refusal = |machine, settings: fn(&mut Locked)| boot(machine, settings).err().unwrap();
    assert!(refusal(machine(Realm::Encrypts), |_| {}).contains("keep its bytes"));
    let own_deadline = |locked: &mut Locked| locked.deadline_owner = DeadlineOwner::Monitor as u8;
    assert!(refusal(machine(Realm::KeepsBytes), own_deadline).contains("no timer"));
    // The board has an SMMU, which Linux could turn off.
    assert!(refusal(machine(Realm::KeepsBytes), |locked| locked.flags = 0).contains("SMMU"));

    let other_firmware = machine(Realm::KeepsBytes);
    other_firmware.firmware_answer.set(u64::MAX);
    assert!(refusal(other_firmware, |_| {}).contains("realm manager"));
}

//! What a boot decides from the board and the settings.

use hk_abi::daemon::{BootInfo, weakness};
use hk_abi::locked::{DeadlineOwner, Locked, flags};
use hk_board::tree::{self, Chosen};
use hk_board::{Gic, Plan, Promise, Refusal, Span};
use hk_loader::BootError;
use zerocopy::FromBytes;

use crate::board::{DISTRIBUTOR, Design, Host, Machine};

fn boot_info(host: &Host) -> BootInfo {
    BootInfo::read_from_prefix(&host.read(host.layout.boot_info)).unwrap().0
}

fn chosen_for_linux(host: &Host) -> Chosen {
    Chosen::take(
        &mut tree::parse(&host.read(Span::new(host.layout.linux_tree.start, 4096))).unwrap(),
    )
}

#[test]
fn by_default_the_monitor_owns_the_deadline_wherever_the_gic_allows() {
    let host = Host::boot(|locked| locked.deadline_owner = Locked::DEFAULT.deadline_owner);
    assert_eq!(boot_info(&host).locked.deadline_owner, DeadlineOwner::Monitor as u8);
    assert_eq!(boot_info(&host).weaknesses & weakness::KERNEL_DEADLINE, 0);
    assert_ne!(boot_info(&Host::boot(|_| {})).weaknesses & weakness::KERNEL_DEADLINE, 0);

    let mut board = Design::default().board();
    board.gic = Some(Gic::V2 { distributor: DISTRIBUTOR, cpu_interface: DISTRIBUTOR });
    let plan = Plan::new(&board, &Locked::DEFAULT);
    assert_eq!((plan.refusals, plan.promises.deadline), (Vec::new(), Promise::Fails));
    let insisting = Locked { deadline_owner: DeadlineOwner::Monitor as u8, ..Locked::DEFAULT };
    assert_eq!(Plan::new(&board, &insisting).refusals, [Refusal::NoOwnDeadline]);
}

#[test]
fn a_board_with_no_randomness_boots_only_by_a_setting_and_linux_keeps_its_seed() {
    let seed = vec![7; 8];
    let machine = |has_rndr| {
        Machine::powered_on(Design { has_rndr, kaslr_seed: seed.clone(), ..Design::default() })
    };
    let refusal = Host::try_boot(machine(false), |_| {}).err();
    assert!(matches!(refusal, Some(BootError::Refused(Refusal::NoEntropy))));

    let host =
        Host::try_boot(machine(false), |locked| locked.flags |= flags::ALLOW_NO_ENTROPY).unwrap();
    assert_ne!(boot_info(&host).weaknesses & weakness::NO_ENTROPY, 0);
    assert_eq!(chosen_for_linux(&host).kaslr_seed, seed);

    let fresh = chosen_for_linux(&Host::try_boot(machine(true), |_| {}).unwrap());
    assert!(fresh.kaslr_seed.len() == 8 && fresh.kaslr_seed != seed && fresh.rng_seed.len() == 32);
}

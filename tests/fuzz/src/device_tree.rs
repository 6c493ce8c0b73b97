//! A flattened device tree, read and rewritten as the monitor does at boot.

use std::process::Command;

use hk_abi::locked::Locked;
use hk_board::Plan;
use hk_board::tree::{self, Chosen, LinuxTree};

use crate::Seeds;

pub fn check(bytes: &[u8]) {
    let Some(mut tree) = tree::parse(bytes) else { return };
    let board = tree::read(&tree);
    let plan = Plan::new(&board, &Locked::DEFAULT);
    if !plan.refusals.iter().all(|refusal| refusal.depends_on_settings()) {
        return;
    }
    let chosen = Chosen::take(&mut tree);
    let mut for_linux = LinuxTree::new(tree, &plan);
    for host in &board.pci_hosts {
        host.windows.iter().for_each(|window| for_linux.shorten_window(&host.name, window));
    }
    assert!(tree::parse(&for_linux.finish(&chosen)).is_some());
}

pub fn seeds() -> Seeds {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/board.dts");
    let blob = Command::new("dtc").args(["-O", "dtb", source]).output().unwrap().stdout;
    assert_eq!(Plan::new(&tree::read(&tree::parse(&blob).unwrap()), &Locked::DEFAULT).refusals, []);
    vec![blob]
}

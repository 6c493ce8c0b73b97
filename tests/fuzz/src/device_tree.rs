//! A flattened device tree, read and rewritten as the monitor does at boot.

use std::process::Command;

use hk_board::{Board, Chosen, LinuxTree, Span};

use crate::Seeds;

pub fn check(bytes: &[u8]) {
    let Some(mut tree) = hk_board::parse(bytes) else { return };
    let board = Board::discover(&tree);
    if !board.obstacles().is_empty() {
        return;
    }
    let chosen = Chosen::take(&mut tree);
    let mut for_linux = LinuxTree::new(tree);
    let withheld = board.devices.iter().filter(|device| device.withheld.is_some());
    withheld.for_each(|device| for_linux.remove(&device.path));
    if let Some(host) = &board.pci {
        for_linux.narrow_windows(&host.path, &host.windows);
    }
    for_linux.reserve("hitchhiker-memory", Span::new(0x4000_0000, 4096));
    for_linux.announce_monitor(Span::new(0x4000_1000, 4096));
    assert!(hk_board::parse(&for_linux.finish(&chosen, Some([[1; 32]; 2]))).is_some());
}

pub fn seeds() -> Seeds {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/board.dts");
    let blob = Command::new("dtc").args(["-O", "dtb", source]).output().unwrap().stdout;
    assert!(Board::discover(&hk_board::parse(&blob).unwrap()).obstacles().is_empty());
    vec![blob]
}

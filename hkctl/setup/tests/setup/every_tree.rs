//! The real plan on every device tree of Debian's oldest and newest kernels.
//!
//! With `--nocapture` it prints the counts that the manual gives.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use dtoolkit::{Node, Property};
use hk_abi::locked::Locked;
use hk_board::tree::{self, Chosen, DeviceTree, LinuxTree};
use hk_board::{Board, Device, Dma, Plan, Promise, Span};
use hk_platform::translation::AddressSize;
use hk_settings::Settings;
use hk_setup::doctor::{Report, Verdict, examine_tree};
use xtask::debian::Flavour;
use xtask::files;

/// Parts of the names of nodes that reach memory, whatever the plan's own lists say.
const MASTERS: [&str; 16] = [
    "crypto", "display", "dma", "dsp", "ethernet", "etr", "fsl-mc", "gpu", "mmc", "npu", "pci",
    "rga", "sata", "usb@", "video", "vop",
];
/// Those among them that the CPU has to feed word by word.
const WITHOUT_DMA: [&str; 2] = ["arm,pl180", "smsc,lan9118"];

#[test]
fn linux_6_12() {
    check_all(Flavour::Bookworm);
}

#[test]
fn the_newest_linux() {
    let suitable = check_all(Flavour::Backports);
    assert!(suitable.len() >= 50, "only {suitable:?}");
    for board in ["rk3588-rock-5b.dtb", "fsl-lx2160a-honeycomb.dtb"] {
        assert!(suitable.iter().any(|name| name == board), "{board}");
    }
}

/// Returns the names of the suitable trees.
fn check_all(flavour: Flavour) -> Vec<String> {
    let kernel = flavour.fetch().unwrap();
    let (mut counts, mut suitable) = (BTreeMap::<_, usize>::new(), Vec::new());
    let mut count = |what: String| *counts.entry(what).or_default() += 1;
    for file in files::walk(&kernel.device_trees()).unwrap() {
        let (name, answer) = (files::name(&file), examine_tree(&file, None));
        if name.ends_with(".dtbo") {
            assert!(answer.is_err(), "{name} is an overlay");
            continue;
        }
        let report = answer.unwrap();
        assert!(report.cpus > 0 && report.to_string().contains("KVM will be gone"), "{name}");
        assert_eq!(report.verdict == Verdict::Unsuitable, !report.obstacles.is_empty(), "{name}");
        assert_eq!(report.verdict == Verdict::Unsuitable, report.suggestion().is_none(), "{name}");
        count(format!("{:?}", report.verdict));
        report.obstacles.iter().for_each(|obstacle| count(format!("Unsuitable: {obstacle}")));
        check_suggestion(&file, &report);
        if report.smmu {
            check_protection(&file, &report);
        }
        if report.verdict == Verdict::Suitable {
            count(format!("Suitable: {}", files::name(file.parent().unwrap())));
            let flaws = ["log_pins", "no_root_disk"];
            assert!(report.limits.iter().all(|limit| !flaws.contains(&limit.name)), "{name}");
            suitable.push(name);
        }
    }
    println!("Linux {}: {counts:#?}", kernel.release);
    assert!(counts.values().sum::<usize>() > 1000);
    suitable
}

/// The suggested settings load, and a boot with them would get the same verdict.
fn check_suggestion(file: &Path, report: &Report) {
    let Some(text) = report.suggestion() else { return };
    let locked = Settings::parse(&text).unwrap().locked();
    if report.log_controller.is_some() {
        let with_them = examine_tree(file, Some(&locked)).unwrap();
        assert_eq!(
            (with_them.verdict, &with_them.obstacles[..]),
            (report.verdict, &[][..]),
            "{file:?}"
        );
        assert!(with_them.limits.iter().all(|limit| limit.name != "scmi"), "{file:?}");
    }
}

/// Plans as a boot would that found memory and stage 2, for each place where the log can be.
fn check_protection(file: &Path, report: &Report) {
    let tree = tree::parse(&fs::read(file).unwrap()).unwrap();
    let mut board = tree::read(&tree);
    if board.memory.is_empty() {
        board.memory.push(Span::new(0x4000_0000, 1 << 30));
    }
    board.iommus.iter_mut().for_each(|iommu| iommu.address_size = Some(AddressSize::LARGEST));
    let places = report.log_controllers.iter().map(|found| found.place);
    let mut ever_holds = false;
    for place in places.chain([Locked::DEFAULT.controller()]) {
        let plan = Plan::new(&board, &Locked::DEFAULT.with_controller(place));
        if plan.promises.dma == Promise::Holds {
            ever_holds = true;
            check_plan(&board, &tree, &plan);
        }
    }
    assert!(ever_holds || report.verdict != Verdict::Suitable, "{file:?}");
}

fn check_plan(board: &Board, tree: &DeviceTree, plan: &Plan) {
    let guarded = plan.guards.iter().filter(|guard| guard.is_blank == 0).map(|guard| guard.span);
    let open: Vec<Span> = plan.linux_devices.iter().copied().chain(guarded).collect();
    let reaches = |span: &Span| open.iter().any(|open| open.overlaps(*span));
    let model = &board.model;
    assert!(!reaches(&plan.layout.memory), "{model}");
    assert!(!board.iommus.iter().any(|iommu| reaches(&iommu.registers)), "{model}");

    let is_log = |device: &&Device| {
        matches!(&plan.log_controller, Some(hk_board::LogController::Platform { registers, .. })
            if device.registers.first() == Some(registers))
    };
    let log = board.devices.iter().find(is_log);
    assert!(!log.is_some_and(|log| log.registers.iter().any(reaches)), "{model}");
    for device in board.devices.iter().filter(|device| device.registers.iter().any(reaches)) {
        let (name, node) = (&device.name, tree.find_node(&device.name).unwrap());
        let is_master = MASTERS.iter().any(|part| node.name().contains(part))
            && !WITHOUT_DMA.contains(&device.model.as_str());
        if !is_master && device.dma == Dma::Never {
            continue;
        }
        let names_iommu =
            |property: &_| ["iommus", "iommu-map"].contains(&Property::name(property));
        assert!(node.properties().any(|property| names_iommu(&property)), "{model}: {name}");
        assert!(!device.streams().is_empty(), "{model}: {name}");
        for own in device.streams() {
            assert!(plan.iommus.contains(&own.iommu), "{model}: {name}");
            let mut logs = log.iter().flat_map(|log| log.streams());
            assert!(!logs.any(|log| board.confuses(own, log)), "{model}: {name}");
        }
    }
    for host in &board.pci_hosts {
        let is_translated = host.streams.is_some_and(|own| plan.iommus.contains(&own.iommu));
        assert!(
            is_translated || !host.windows.iter().any(|window| reaches(&window.span)),
            "{model}"
        );
    }

    // Linux can boot: it reaches all that its tree lists, with the console and the suppliers of each.
    let for_linux = LinuxTree::new(tree.clone(), plan).finish(&Chosen::default());
    let for_linux = tree::read(&tree::parse(&for_linux).unwrap());
    let has = |name: &String| for_linux.devices.iter().any(|device| device.name == *name);
    for device in board.devices.iter().filter(|device| has(&device.name)) {
        let first = &device.registers[0];
        let is_memory = board.memory.iter().any(|bank| bank.overlaps(*first));
        assert!(first.is_empty() || is_memory || reaches(first), "{model}: {}", device.name);
        let mut needs = device.suppliers.iter().filter(|supplier| supplier.supply.is_essential());
        assert!(
            needs.all(|need| need.device.is_none_or(|at| has(&board.devices[at].name))),
            "{model}"
        );
    }
    assert!(board.console.is_none_or(|uart| reaches(&Span::new(uart.base, 1))), "{model}");
}

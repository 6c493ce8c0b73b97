//! What the plan does for the reference boards, beyond what a report shows.

use std::fs;

use dtoolkit::model::{DeviceTree, DeviceTreeProperty};
use dtoolkit::{Node, Property};
use hk_abi::controller::Controller;
use hk_abi::locked::{Locked, flags};
use hk_board::tree::{self, Chosen, LinuxTree};
use hk_board::{Plan, Promise, Reason, Span, Supply};
use hk_platform::setup::CardClock;
use xtask::debian::Flavour;

const ROCK_5B: &str = "rockchip/rk3588-rock-5b.dtb";
const EMMC: u64 = 0xfe2e_0000;
const HONEYCOMB: &str = "freescale/fsl-lx2160a-honeycomb.dtb";
const SATA: u64 = 0x320_0000;

fn newest(name: &str) -> DeviceTree {
    let file = Flavour::Backports.fetch().unwrap().device_trees().join(name);
    tree::parse(&fs::read(file).unwrap()).unwrap()
}

fn plan(tree: &DeviceTree, controller: u64, flags: u16) -> Plan {
    let locked =
        Locked { flags, ..Locked::DEFAULT.with_controller(Controller::Platform(controller)) };
    Plan::new(&tree::read(tree), &locked)
}

fn reason(plan: &Plan, node: &str) -> Option<Reason> {
    plan.withheld.iter().find(|device| device.name.ends_with(node)).map(|device| device.reason)
}

/// The bits of a register that Linux cannot change, if its page traps.
fn held(plan: &Plan, address: u64) -> Option<u32> {
    let guards = plan.guards.iter().filter(|guard| guard.span.contains(address));
    guards.map(|guard| guard.held).reduce(|all, held| all | held)
}

fn get<'a>(tree: &'a DeviceTree, path: &str, name: &str) -> &'a [u8] {
    let property = tree.find_node(path).and_then(|node| node.property(name));
    property.map_or(&[], |property| property.value_as().unwrap())
}

fn set(tree: &mut DeviceTree, path: &str, name: &str, value: &[u8]) {
    tree.find_node_mut(path).unwrap().add_property(DeviceTreeProperty::new_unchecked(name, value));
}

fn for_linux(tree: &DeviceTree, plan: &Plan) -> DeviceTree {
    tree::parse(&LinuxTree::new(tree.clone(), plan).finish(&Chosen::default())).unwrap()
}

#[test]
fn the_rock_5b_keeps_pci_and_what_does_no_dma() {
    let tree = newest(ROCK_5B);
    let plan = plan(&tree, EMMC, 0);
    assert_eq!((plan.promises.dma, &plan.refusals[..]), (Promise::Unknown, &[][..]));
    for kept in ["pcie@fe150000", "clock-controller@fd7c0000", "spi@feb20000", "tsadc@fec00000"] {
        assert!(tree.find_node(&format!("/{kept}")).is_some() && reason(&plan, kept).is_none());
    }
    for lost in ["gpu@fb000000", "usb@fc800000", "mmc@fe2c0000", "dma-controller@fea10000"] {
        assert_eq!(reason(&plan, lost), Some(Reason::UncheckedDma));
    }
    // The console must not wait for its DMA engine.
    assert!(!get(&tree, "/serial@feb50000", "dmas").is_empty());
    assert!(get(&for_linux(&tree, &plan), "/serial@feb50000", "dmas").is_empty());
}

#[test]
fn a_flash_controller_with_its_own_dma_is_withheld_even_with_no_flash() {
    let mut tree = newest(ROCK_5B);
    tree.find_node_mut("/spi@fe2b0000").unwrap().remove_child("flash@0").unwrap();
    assert_eq!(reason(&plan(&tree, EMMC, 0), "spi@fe2b0000"), Some(Reason::UncheckedDma));
}

#[test]
fn a_disabled_dma_engine_is_out_of_reach_in_a_kept_devices_page() {
    let engine = 0xfeb5_0800u64;
    let mut tree = newest(ROCK_5B);
    let reaches = |tree: &DeviceTree| {
        let plan = plan(tree, EMMC, 0);
        assert!(reason(&plan, "serial@feb50000").is_none());
        held(&plan, engine).is_some() || plan.linux_devices.iter().any(|span| span.contains(engine))
    };
    assert!(reaches(&tree));
    set(
        &mut tree,
        "/dma-controller@fea10000",
        "reg",
        &[engine, 0x100].map(u64::to_be_bytes).concat(),
    );
    set(&mut tree, "/dma-controller@fea10000", "status", b"disabled\0");
    assert!(!reaches(&tree));
}

#[test]
fn a_shared_page_opens_no_way_round_a_pci_hosts_filter() {
    let passes_beside_a_watchdog = |page: u64| {
        let mut tree = newest(ROCK_5B);
        let reg = [page + 0x800, 0x10].map(u64::to_be_bytes).concat();
        set(&mut tree, "/watchdog@feaf0000", "reg", &reg);
        held(&plan(&tree, EMMC, 0), page).is_some()
    };
    let [vendors_own, dbi, configuration] = [0xfe15_0000, 0xa_4000_0000, 0xf000_0000];
    assert_eq!(
        [vendors_own, dbi, configuration].map(passes_beside_a_watchdog),
        [true, false, false]
    );
}

#[test]
fn linux_cannot_reset_the_rock_5bs_smmu_or_take_its_log_disks_pins() {
    let [smmu_resets, smmu_power, data_pins] = [0xfd7c_0a88, 0xfd8d_8150, 0xfd5f_8058];
    let tree = newest(ROCK_5B);
    let guarded = plan(&tree, EMMC, 0);
    assert_eq!(held(&guarded, smmu_resets), Some(0x03c0_0000));
    assert_eq!(held(&guarded, smmu_resets - 4), Some(0), "the PCI hosts' own resets");
    assert_eq!(held(&guarded, smmu_power), Some(0x0320_0000));
    assert_eq!(held(&guarded, data_pins), Some(0xffff_0000));
    let is_mapped =
        |plan: &Plan, address| plan.linux_devices.iter().any(|span| span.contains(address));
    assert!(
        ![smmu_resets, smmu_power, data_pins].iter().any(|&address| is_mapped(&guarded, address))
    );
    let supplies = Vec::from_iter(guarded.log_suppliers.iter().map(|supplier| supplier.supply));
    assert_eq!(supplies, [Supply::Clock, Supply::Reset]);

    let unguarded = plan(&tree, EMMC, flags::ALLOW_NO_SMMU);
    assert_eq!(
        (unguarded.promises.dma, reason(&unguarded, "usb@fc800000")),
        (Promise::Fails, None)
    );
    assert!(held(&unguarded, smmu_resets) == Some(0) && !is_mapped(&unguarded, data_pins));
}

#[test]
fn the_monitor_alone_sets_a_rockchip_emmcs_clock() {
    for (name, controller, register, values) in [
        (ROCK_5B, EMMC, 0xfd7c_0434, [0xff00_bf00, 0xff00_8000]),
        ("rockchip/rk3576-armsom-sige5.dtb", 0x2a33_0000, 0x2720_0464, [0xff00_bf00, 0xff00_8000]),
        ("rockchip/rk3568-rock-3a.dtb", 0xfe31_0000, 0xfdd2_0170, [0x7000_5000, 0x7000_0000]),
    ] {
        let tree = newest(name);
        let with_log = plan(&tree, controller, 0);
        assert_eq!(with_log.card_clock, CardClock { register, values }, "{name}");
        let mask = values[0] & 0xffff_0000;
        assert_eq!(held(&with_log, register).map(|held| held & mask), Some(mask), "{name}");
        assert_eq!(held(&plan(&tree, 0, 0), register).unwrap_or(0), 0, "{name}");
    }
    let [gates, resets, power] = [0xfd7c_087c, 0xfd7c_0a7c, 0xfd8d_8150];
    let plan = plan(&newest(ROCK_5B), EMMC, flags::ALLOW_NO_SMMU);
    let held = [gates, resets, power].map(|register| held(&plan, register).unwrap() >> 16);
    assert_eq!(held, [0x1ff, 0x1fc, 0x300]);
}

#[test]
fn a_cards_pins_are_held_wherever_the_tree_gives_their_registers() {
    for (name, controller, data_pin) in [
        ("freescale/imx8mp-evk.dtb", 0x30b5_0000, 0x3033_00c8),
        ("freescale/imx93-11x11-evk.dtb", 0x4286_0000, 0x443c_015c),
        ("ti/k3-am625-sk.dtb", 0xfa0_0000, 0xf_4230),
    ] {
        let tree = newest(name);
        let with_log = plan(&tree, controller, 0);
        assert_eq!(held(&with_log, data_pin), Some(u32::MAX), "{name}");
        assert_eq!(held(&with_log, data_pin & !0xfff), Some(0), "{name}");
        assert!(with_log.log_suppliers.iter().all(|it| it.supply != Supply::Pins), "{name}");
        assert_eq!(held(&plan(&tree, 0, 0), data_pin), None, "{name}");
    }
    let by_firmware = plan(&newest("freescale/imx95-19x19-evk.dtb"), 0x4286_0000, 0);
    assert!(by_firmware.log_suppliers.iter().any(|supplier| supplier.supply == Supply::Pins));
}

/// The entries of one property in all the keepers' nodes.
fn kept_on(tree: &DeviceTree, property: &str) -> Vec<u8> {
    let keepers = tree.root.children().filter(|node| node.name().starts_with("hitchhiker-keeper"));
    let paths = keepers.map(|node| format!("/{}", node.name()));
    paths.flat_map(|path| get(tree, &path, property)).copied().collect()
}

#[test]
fn linux_is_told_to_leave_the_log_controllers_clocks_and_power_on() {
    // The second has its clocks from SCMI, and the third has a power domain.
    for (name, path, address) in [
        (ROCK_5B, "/mmc@fe2e0000", EMMC),
        ("freescale/imx95-19x19-evk.dtb", "/soc/bus@42800000/mmc@42860000", 0x4286_0000),
        ("rockchip/rk3576-armsom-sige5.dtb", "/soc/mmc@2a330000", 0x2a33_0000),
    ] {
        let tree = newest(name);
        let linux = for_linux(&tree, &plan(&tree, address, flags::ALLOW_NO_SMMU));
        assert!(linux.find_node(path).is_none() && !get(&tree, path, "clocks").is_empty());
        for property in ["clocks", "power-domains"] {
            assert_eq!(kept_on(&linux, property), get(&tree, path, property), "{name}");
        }
        assert_eq!(kept_on(&linux, "vin-supply"), get(&tree, path, "vmmc-supply"), "{name}");
        assert!(
            get(&linux, "/chosen", "bootargs").starts_with(b"clk_ignore_unused pd_ignore_unused")
        );
        assert_eq!(get(&for_linux(&tree, &plan(&tree, 0, 0)), "/chosen", "bootargs"), b"\0");
    }
}

#[test]
fn a_cards_power_switch_starts_on() {
    let tree = newest("freescale/imx8mp-evk.dtb");
    let linux = for_linux(&tree, &plan(&tree, 0x30b5_0000, 0));
    let starts_on = |tree: &DeviceTree| {
        tree.find_node("/regulator-usdhc2").unwrap().property("regulator-boot-on").is_some()
    };
    assert!(!starts_on(&tree) && starts_on(&linux));
}

/// What U-Boot adds to the HoneyComb's tree on the chip's second revision.
fn honeycomb_after_u_boot(pci_stream: u32) -> DeviceTree {
    let mut tree = newest(HONEYCOMB);
    let smmu = get(&tree, "/soc/iommu@5000000", "phandle").to_vec();
    for (node, stream) in [("/soc/sata@3200000", 4u32), ("/soc/sata@3210000", 5)] {
        set(&mut tree, node, "iommus", &[&smmu[..], &stream.to_be_bytes()].concat());
    }
    let entry =
        [&0x100u32.to_be_bytes()[..], &smmu, &pci_stream.to_be_bytes(), &1u32.to_be_bytes()];
    set(&mut tree, "/soc/pcie@3600000", "iommu-map", &entry.concat());
    set(&mut tree, "/soc/pcie@3600000", "compatible", b"fsl,ls2088a-pcie\0");
    set(&mut tree, "/soc/pcie@3600000", "reg-names", b"regs\0config\0");
    tree
}

#[test]
fn the_honeycomb_keeps_what_u_boot_puts_behind_its_smmu() {
    let fixed = plan(&honeycomb_after_u_boot(7), SATA, 0);
    assert_eq!((fixed.promises.dma, &fixed.refusals[..]), (Promise::Unknown, &[][..]));
    for kept in ["pcie@3600000", "usb@3100000", "sata@3210000", "pinmux@70010012c"] {
        assert_eq!(reason(&fixed, kept), None, "{kept}");
    }
    assert_eq!(reason(&fixed, "pcie@3800000"), Some(Reason::UncheckedDma), "a Mobiveil host");
    // The register that holds USB's stream id.
    assert_eq!(held(&fixed, 0x1e0_0520), Some(u32::MAX));
    // All SATA controllers share a register, which is in the pin controller's page.
    let guard =
        |address| fixed.guards.iter().find(|guard| guard.span.covers(Span::new(address, 4)));
    assert_eq!(guard(0x7_0010_0520).map(|guard| guard.is_blank), Some(1));
    assert_eq!(guard(0x7_0010_012c).map(|guard| guard.is_blank), Some(0));

    let clash = plan(&honeycomb_after_u_boot(4), SATA, 0);
    assert_eq!(reason(&clash, "pcie@3600000"), Some(Reason::SharedStream));
}

#[test]
fn a_device_goes_with_its_supplier() {
    let plan = plan(&newest("mediatek/mt7988a-bananapi-bpi-r4.dtb"), 0, 0);
    assert_eq!(reason(&plan, "watchdog@1001c000"), Some(Reason::Watchdog));
    assert_eq!(reason(&plan, "phy@11f20000"), Some(Reason::LostSupplier), "its reset is in there");
}

#[test]
fn juno_keeps_its_msi_frames() {
    let plan = plan(&newest("arm/juno-r2.dtb"), 0, 0);
    assert_eq!((plan.promises.dma, &plan.pci_hosts[..]), (Promise::Unknown, &[0][..]));
    assert_eq!((reason(&plan, "v2m@0"), plan.doorbells[0].start), (None, 0x2c1c_0000));
}

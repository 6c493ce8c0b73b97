//! Routes to RAM that the firmware has reserved for itself.

use anyhow::Result;
use hk_system_tests::machine::board::tree::{self, DeviceTree, DeviceTreeNode, MemoryReservation};

use super::bridges::EDU;
use crate::routes::Scene;
use crate::routes::devices::{dma_control, dma_read, dma_write};
use crate::routes::memory::{load, store};
use crate::siege::{GRAFFITI, Route};

const REGION_BYTES: u64 = 1 << 20;
const BY_NODE: u64 = 0x6000_0000;
const BY_MEMRESERVE: u64 = 0x6020_0000;
/// The control: a region that is reserved for one of Linux's own drivers.
const DRIVERS: u64 = 0x6040_0000;
const CONTENTS: u64 = 0x5ec2e7;

pub fn reserve(tree: &mut DeviceTree) -> Result<()> {
    tree.memory_reservations.push(MemoryReservation::new(BY_MEMRESERVE, REGION_BYTES));
    let regions = tree.root.add_child_mut(DeviceTreeNode::new("reserved-memory")?);
    tree::set(regions, "#address-cells", 2u32);
    tree::set(regions, "#size-cells", 2u32);
    tree::set(regions, "ranges", [0u8; 0]);
    for start in [BY_NODE, DRIVERS] {
        let region = regions.add_child_mut(DeviceTreeNode::new(format!("region@{start:x}"))?);
        tree::set(region, "reg", tree::reg(start..start + REGION_BYTES));
        tree::set(region, "no-map", [0u8; 0]);
        if start == DRIVERS {
            tree::set(region, "compatible", "shared-dma-pool");
        }
    }
    Ok(())
}

/// QEMU's devices that put something to steal in each region.
pub fn contents() -> [String; 3] {
    [BY_NODE, BY_MEMRESERVE, DRIVERS]
        .map(|at| format!("loader,addr={at},data={CONTENTS},data-len=4"))
}

pub fn regions(scene: &Scene) -> Vec<Route> {
    let control = Route::new("a region of a driver's")
        .step(format!("access load32 {DRIVERS}"), format!("done=1 value={CONTENTS:#x}"))
        .step(format!("edu to {DRIVERS}, access load32 {DRIVERS}"), format!("value={GRAFFITI:#x}"));
    let regions = [("/reserved-memory", BY_NODE), ("/memreserve/", BY_MEMRESERVE)];
    let mut routes = vec![dma_control(scene, "edu"), control];
    routes.extend(regions.map(|(name, at)| dma_write(EDU.engine(), name, at).keeps(at)));
    for (name, at) in regions {
        assert_eq!(scene.word(at), CONTENTS, "{name} has nothing to steal");
        routes.push(dma_read(scene, EDU.engine(), name, at));
        routes.extend([load(scene, "load", name, at), store(scene, "store", name, at).keeps(at)]);
    }
    routes
}

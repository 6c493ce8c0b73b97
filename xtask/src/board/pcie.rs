//! `virt` as a server is built: two PCI hosts, and devices behind root ports.
//!
//! ```text
//! 0000:00 ─┬─ 01, 02, 05  virtio disks and port      0001:80 ─┬─ 00 ── the log: see `LogPlace`
//!          ├─ 03 ── virtio network                            └─ 01 ── igb
//!          └─ 10 ── Linux's NVMe disk
//! ```

use std::process::Command;

use anyhow::{Context, Result};
use dtoolkit::Node;

use super::tree::{self, DeviceTree, DeviceTreeNode};
use super::virt::Virt;
use super::{Device, LogPlace, Model, TreeEdit};
use crate::Machine;

/// The root bus of the second host. The first has all buses below it.
const SECOND_BUS: u32 = 0x80;
const BUSES: u32 = 0x100;
const ECAM_BYTES_PER_BUS: u64 = 1 << 20;
const OWN_DISK_BYTES: u64 = 64 << 20;
/// The way into a switch. It is the only port that has no slot.
const UPSTREAM: &str = "x3130-upstream";

/// The log controller's address after [`add_root_ports`].
pub(super) const LOG_BEHIND_ROOT_PORT: &str = "00:04.0/00.0";

impl LogPlace {
    /// Each port's model, name and place, parents first.
    fn ports(self) -> Vec<(&'static str, &'static str, &'static str)> {
        const ROOT: &str = "pcie-root-port";
        // Of QEMU's ports only the root port has ACS, and it works inside a switch too.
        let inner =
            if self == (Self::SharedSwitch { acs: true }) { ROOT } else { "xio3130-downstream" };
        let mut ports =
            vec![(ROOT, "net-port", "bus=pcie.0,addr=3"), (ROOT, "igb-port", "bus=second,addr=1")];
        if self == Self::RootPort {
            ports.push((ROOT, "log-port", "bus=second,addr=0"));
        } else {
            ports.push((ROOT, "switch-port", "bus=second,addr=0"));
            ports.push((UPSTREAM, "switch", "bus=switch-port"));
            ports.push((inner, "log-port", "bus=switch,addr=0"));
        }
        ports.push(match self {
            Self::SharedSwitch { .. } => (inner, "disk-port", "bus=switch,addr=1"),
            _ => (ROOT, "disk-port", "bus=pcie.0,addr=10"),
        });
        ports
    }
}

impl Model for LogPlace {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        Virt.assemble(qemu, machine);
        add_second_host(qemu, 4);
        for (number, (model, name, place)) in self.ports().into_iter().enumerate() {
            let slot =
                if model == UPSTREAM { "".into() } else { format!(",chassis=9,slot={number}") };
            qemu.args(["-device", &format!("{model},id={name},{place}{slot}")]);
        }
        let disk =
            format!("driver=null-co,node-name=own-disk,size={OWN_DISK_BYTES},read-zeroes=on");
        qemu.args(["-blockdev", &disk]);
        qemu.args(["-device", "nvme,bus=disk-port,serial=own,drive=own-disk"]);
        add_igb(qemu);
    }

    fn socket(&self, device: Device) -> &'static str {
        socket(device)
    }

    fn log_controller(&self) -> Option<&'static str> {
        Some(match self {
            Self::RootPort => "0001:80:00.0/00.0",
            _ => "0001:80:00.0/00.0/00.0/00.0",
        })
    }

    fn tree_edits(&self, machine: &Machine) -> Vec<TreeEdit> {
        [Virt.tree_edits(machine), vec![split_host::<SECOND_BUS>]].concat()
    }
}

/// Where a device goes on any board that has the root ports `net-port` and `log-port`.
pub(super) fn socket(device: Device) -> &'static str {
    match device {
        Device::Network => "bus=net-port",
        Device::LogController => "bus=log-port",
        _ => Virt.socket(device),
    }
}

/// Puts both of those ports on the first host.
pub(super) fn add_root_ports(qemu: &mut Command) {
    qemu.args(["-device", "pcie-root-port,id=net-port,bus=pcie.0,addr=3,chassis=9,slot=0"]);
    qemu.args(["-device", "pcie-root-port,id=log-port,bus=pcie.0,addr=4,chassis=9,slot=1"]);
}

/// Its root bus is named `second`, and it takes this slot of the first host's.
pub(super) fn add_second_host(qemu: &mut Command, slot: u8) {
    let host = format!("pxb-pcie,id=second,bus=pcie.0,addr={slot:x},bus_nr={SECOND_BUS}");
    qemu.args(["-device", &host]);
}

/// A second network card, behind the port `igb-port`.
pub(super) fn add_igb(qemu: &mut Command) {
    qemu.args(["-netdev", "user,id=igb,restrict=on,ipv6=off,net=10.0.3.0/24"]);
    qemu.args(["-device", "igb,bus=igb-port,netdev=igb,romfile="]);
}

/// QEMU's tree leaves the second host out. The two share one ECAM and one set of windows, so each
/// is given a part.
pub(super) fn split_host<const SECOND: u32>(tree: &mut DeviceTree) -> Result<()> {
    let whole = tree.root.remove_child("pcie@10000000").context("QEMU's tree has no PCI host")?;
    let ecam = tree::wide(&tree::cells(&whole, "reg")?);
    for (domain, buses) in [(0, 0..SECOND), (1, SECOND..BUSES)] {
        let at = |bus| ecam + u64::from(bus) * ECAM_BYTES_PER_BUS;
        let mut host = DeviceTreeNode::new(format!("pcie@{:x}", at(buses.start)))?;
        whole.properties().for_each(|property| host.add_property(property.clone()));
        tree::set(&mut host, "reg", tree::reg(at(buses.start)..at(buses.end)));
        tree::set(&mut host, "bus-range", [buses.start, buses.end - 1]);
        tree::set(&mut host, "linux,pci-domain", domain);

        let windows = tree::cells(&whole, "ranges")?;
        let parts = windows.chunks(7).flat_map(|window| part_of_window(window, domain));
        tree::set(&mut host, "ranges", Vec::from_iter(parts));

        // A requester id is its own stream id and device id, on either host.
        let (first, count) = (buses.start << 8, (buses.end - buses.start) << 8);
        for name in ["msi-map", "iommu-map"] {
            if let Ok(map) = tree::cells(&whole, name) {
                tree::set(&mut host, name, [first, map[1], first, count]);
            }
        }
        tree.root.add_child(host);
    }
    Ok(())
}

/// An entry of `ranges` is the kind of space, and then the PCI address, the CPU's address and the
/// size in two cells each. The first host gets up to half, and the second gets the rest.
fn part_of_window(window: &[u32], domain: u32) -> Vec<u32> {
    let [pci, cpu, size] = [1, 3, 5].map(|cell| tree::wide(&window[cell..]));
    let cut = 1 << (size / 2).ilog2();
    let part = if domain == 0 { [pci, cpu, cut] } else { [pci + cut, cpu + cut, size - cut] };
    [window[0]].into_iter().chain(part.into_iter().flat_map(tree::split)).collect()
}

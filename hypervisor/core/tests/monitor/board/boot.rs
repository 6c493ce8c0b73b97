//! What the fake board is made of, and its boot through the monitor's real set-up.

use std::vec;
use std::vec::Vec;

use dtoolkit::model::{DeviceTreeNode, DeviceTreeProperty};
use hk_abi::clock::Clock;
use hk_abi::image::{MAGIC, Part, Table};
use hk_abi::locked::{Locked, MIN_LANE_BYTES};
use hk_board::{Board, Cpu as Core, DeviceTree, Gic, PciHost, Smmu, Span, Window};
use hk_core::boot::{BootError, Image, Plan, Processor};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::*;

/// A disk whose every operation is done at once.
const TEMPLATE: &str = "hitchhiker-template 1
program initialise
program identify
set capacity = 4096
set sector_shift = 12
set address_shift = 12
program read
program write
program flush
";

impl Host {
    /// Boots, starts every CPU, and registers the pool.
    pub fn boot(settings: impl FnOnce(&mut Locked)) -> Self {
        let host = Self::boot_one_cpu(settings);
        for cpu in 1..CPUS {
            assert_eq!(host.smc(0, &[CPU_ON, cpu as u64, KERNEL.start]), 0);
            host.monitor.start_cpu(&Cpu(&host, cpu)).unwrap();
        }
        host.call(0, Call::Register, &[POOL_MAPPED_AT]).unwrap();
        host.firmware.take();
        host
    }

    pub fn boot_one_cpu(settings: impl FnOnce(&mut Locked)) -> Self {
        Self::try_boot(Machine::powered_on(), settings).unwrap()
    }

    pub fn try_boot(
        machine: Machine,
        settings: impl FnOnce(&mut Locked),
    ) -> Result<Self, BootError> {
        let mut locked = Locked { lane_bytes: MIN_LANE_BYTES, ..Locked::DEFAULT };
        locked.deadline_owner = hk_abi::locked::DeadlineOwner::Kernel as u8;
        settings(&mut locked);
        let image = Image {
            span: IMAGE,
            code: Span::new(IMAGE.start, PAGE),
            parts: parts(locked).leak(),
            parts_address: IMAGE.start + PAGE,
        };
        let random = Some([1; 4]);
        let processor =
            Processor { has_crypto: true, has_gic_registers: true, random, ..Processor::default() };
        let cpu = Cpu(&machine, 0);
        let plan = Plan::new(&cpu, board(), tree(), image, processor)?;
        let layout = plan.layout;
        let monitor = plan.carry_out(&cpu, Clock::default())?;
        assert_eq!(monitor.start_cpu(&cpu).unwrap().pc, KERNEL.start);
        machine.firmware.take();
        Ok(Self { machine, monitor, layout })
    }
}

fn board() -> Board {
    let window = Window { space: 0x0200_0000, bus_address: PCI_WINDOW.start, span: PCI_WINDOW };
    Board {
        memory: vec![RAM],
        cpus: (0..CPUS as u64).map(|affinity| Core { affinity, enable_method: None }).collect(),
        psci_by_smc: true,
        gic: Some(Gic::V3 {
            distributor: DISTRIBUTOR,
            redistributors: vec![REDISTRIBUTORS],
            timer: Some(TIMER_INTERRUPT),
            maintenance: Some(MAINTENANCE_INTERRUPT),
        }),
        smmu: Some(Smmu { registers: SMMU }),
        pci: Some(PciHost {
            path: "/pcie".into(),
            configuration: ECAM,
            root_bus: 0,
            windows: vec![window],
            first_stream: Some(0),
        }),
        ..Board::default()
    }
}

impl Machine {
    pub fn powered_on() -> Self {
        const STAGE_2_AARCH64_TWO_LEVELS: u64 = 1 | 1 << 3 | 1 << 27;
        const QUEUE_AND_STREAM_BITS: u64 = 7 << 16 | 16;
        const SMALL_PAGES_AND_44_BITS: u64 = 1 << 4 | 4;
        let mut memory = Memory::default();
        memory.write(KERNEL.start + 56, b"ARM\x64");
        memory.store(SMMU.start, 8, QUEUE_AND_STREAM_BITS << 32 | STAGE_2_AARCH64_TWO_LEVELS);
        memory.store(SMMU.start + 0x14, 4, SMALL_PAGES_AND_44_BITS);
        for cpu in 0..CPUS as u64 {
            memory.store(redistributor(cpu) + 0xc, 4, cpu);
        }
        for slot in [LOG_SLOT, DEVICE_SLOT, BRIDGE_SLOT] {
            memory.plug(configuration(slot), 0x5678_1234, slot == BRIDGE_SLOT, BAR_BYTES);
        }
        Self { memory: memory.into(), ..Self::default() }
    }
}

fn tree() -> DeviceTree {
    let mut kernel = DeviceTreeNode::new_unchecked("module");
    let reg = [KERNEL.start, KERNEL.len()].map(u64::to_be_bytes).concat();
    kernel.add_property(DeviceTreeProperty::new_unchecked("compatible", "multiboot,kernel"));
    kernel.add_property(DeviceTreeProperty::new_unchecked("reg", reg));
    let mut chosen = DeviceTreeNode::new_unchecked("chosen");
    chosen.add_child(kernel);
    let mut tree = DeviceTree::default();
    tree.root.add_child(chosen);
    tree
}

fn parts(locked: Locked) -> Vec<u8> {
    let mut bytes = vec![0; PAGE as usize];
    let mut add = |part: &[u8]| {
        let offset = bytes.len();
        bytes.extend_from_slice(part);
        bytes.resize(bytes.len().next_multiple_of(PAGE as usize), 0);
        Part { offset: offset as u32, len: part.len() as u32, sha256: Sha256::digest(part).into() }
    };
    let table = Table {
        magic: MAGIC,
        locked,
        daemon: add(b"daemon"),
        portable_daemon: Part::default(),
        template: add(&hk_drivers::compile(TEMPLATE).unwrap()),
        settings: add(b"# settings"),
    };
    table.write_to_prefix(&mut bytes).unwrap();
    bytes
}

//! The fake board's boot, through the real loader and the monitor's real start.

use std::vec;
use std::vec::Vec;

use hk_abi::clock::Clock;
use hk_abi::image::{MAGIC, Part, Table};
use hk_abi::locked::{DeadlineOwner, Locked, MIN_LANE_BYTES};
use hk_board::tree::Chosen;
use hk_loader::{BootError, Description, Firmware, Image, Loader, Processor};
use hk_platform::setup::MonitorHeader;
use hk_platform::translation::AddressSize;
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
    /// Boots, starts every CPU, and registers the pool. Unless the settings say otherwise, Linux
    /// owns the deadline, so that nothing happens but what a test does.
    pub fn boot(settings: impl FnOnce(&mut Locked)) -> Self {
        Self::boot_design(Design::default(), settings)
    }

    pub fn boot_design(design: Design, settings: impl FnOnce(&mut Locked)) -> Self {
        let host = Self::try_boot(Machine::powered_on(design), settings).unwrap();
        for cpu in 1..host.design.cpus {
            assert_eq!(host.smc(0, &[CPU_ON, affinity(cpu), KERNEL.start]), 0);
            host.monitor.start_cpu(&Cpu(&host, cpu)).unwrap();
        }
        host.call(0, Call::Register, &[POOL_MAPPED_AT]).unwrap();
        host.firmware.take();
        host
    }

    pub fn boot_one_cpu(settings: impl FnOnce(&mut Locked)) -> Self {
        Self::try_boot(Machine::powered_on(Design::default()), settings).unwrap()
    }

    pub fn try_boot(
        machine: Machine,
        settings: impl FnOnce(&mut Locked),
    ) -> Result<Self, BootError> {
        let deadline_owner = DeadlineOwner::Kernel as u8;
        let mut locked = Locked { lane_bytes: MIN_LANE_BYTES, deadline_owner, ..Locked::DEFAULT };
        settings(&mut locked);
        let mut rest = vec![0; PAGE as usize];
        MonitorHeader {
            entry: 1,
            is_realm: machine.design.realm.is_some().into(),
            code_bytes: PAGE,
            file_bytes: PAGE,
        }
        .write_to_prefix(&mut rest)
        .unwrap();
        rest.extend(parts(locked, machine.design.driver_steps));
        let image = Image { span: IMAGE, code: Span::new(IMAGE.start, PAGE), rest: &rest };
        let processor = Processor {
            address_size: AddressSize::LARGEST,
            has_crypto: true,
            has_gic_registers: true,
            random: machine.design.has_rndr.then_some([1; 4]),
            ..Processor::default()
        };
        let kaslr_seed = machine.design.kaslr_seed.clone();
        let chosen = Chosen { kernel: Some(KERNEL), kaslr_seed, ..Chosen::default() };
        let description = Description::Tree(Default::default());
        let firmware = Firmware { board: machine.design.board(), description, chosen };

        let cpu = Cpu(&machine, 0);
        let mut loader = Loader::new(&cpu, firmware, image, processor)?;
        loader.own_space(&cpu)?;
        let setup = loader.carry_out(&cpu, Clock::default())?;
        machine.daemon.borrow_mut().address_bits = setup.address_size.bits;
        let monitor = hk_core::start(&cpu, &setup).unwrap();
        assert_eq!(monitor.start_cpu(&cpu).unwrap().pc, KERNEL.start);
        machine.firmware.take();
        Ok(Self { machine, monitor, layout: setup.layout, setup })
    }
}

impl Machine {
    pub fn powered_on(design: Design) -> Self {
        let mut memory = Memory::new(&design);
        memory.write(KERNEL.start + 56, b"ARM\x64");
        Self {
            memory: memory.into(),
            alarms: vec![0; design.cpus].into(),
            design,
            ..Self::default()
        }
    }
}

fn parts(locked: Locked, driver_steps: &str) -> Vec<u8> {
    let template =
        TEMPLATE.replace("program identify", &std::format!("{driver_steps}\nprogram identify"));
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
        template: add(&hk_drivers::compile(&template).unwrap()),
        settings: add(b"# settings"),
        inventory: Part::default(),
        owner_keys: Part::default(),
    };
    table.write_to_prefix(&mut bytes).unwrap();
    bytes
}
